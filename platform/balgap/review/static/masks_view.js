// Shows each seed image's mask, and saves corrections.

import { getImageUrl, saveChange, store } from "./api.js";
import { createElement, createOutline, createSvgElement, getElement } from "./elements.js";
import { PromptCanvas } from "./prompt_canvas.js";

const THUMBNAIL_SIZE = 256;

const canvas = new PromptCanvas(getElement("mask-canvas"), renderSelection);
/** Seed image indices by descending doubt. The order is fixed once, so that a correction moves nothing. */
let order = [];
let selectedIndex = null;

function renderTask() {
  const { seed_images, are_masks_loaded, mask_error } = store.task;
  const doubtfulCount = seed_images.filter(({ mask }) => mask?.doubt_reason).length;
  getElement("doubtful-count").textContent = doubtfulCount;
  getElement("doubtful-count").hidden = !doubtfulCount;
  if (!are_masks_loaded || !seed_images.length) {
    getElement("mask-status").textContent = are_masks_loaded ? "The task has no seed images." : "Predicting the masks…";
    return;
  }
  if (!order.length) {
    order = seed_images.toSorted((a, b) => (b.mask?.doubt ?? 0) - (a.mask?.doubt ?? 0)).map(({ index }) => index);
  }
  getElement("mask-list").replaceChildren(...order.map((index) => createListItem(seed_images[index])));
  getElement("mask-list").title = mask_error;
  if (!getElement("masks-view").hidden) selectImage(selectedIndex ?? order[0]);
}

function createListItem({ index, class_name, file_name, size, mask }) {
  const button = createElement(
    "button",
    { value: index, title: file_name },
    createElement("img", { loading: "lazy", src: getImageUrl("seeds", index, THUMBNAIL_SIZE), alt: "" }),
    createSvgElement("svg", { viewBox: `0 0 ${size.join(" ")}` }, createMaskOutline(mask, size)),
    createElement("div", { class: "file-name" }, class_name),
    createElement("div", { class: "file-name" }, file_name.split("/").at(-1)),
  );
  if (mask?.doubt_reason) button.append(createElement("span", { class: "badge warning" }, "doubtful"));
  if (mask?.is_corrected) button.append(createElement("span", { class: "badge corrected" }, "corrected"));
  button.onclick = () => selectImage(index);
  return button;
}

/** Return the outline of `mask`, scaled to an image of `size`. */
function createMaskOutline(mask, size) {
  if (!mask) return createSvgElement("g");
  const outline = createOutline(mask.outline, [0, 0, ...mask.size]);
  outline.setAttribute("transform", `scale(${size[0] / mask.size[0]} ${size[1] / mask.size[1]})`);
  return outline;
}

function selectImage(index) {
  selectedIndex = index;
  canvas.showImage("seeds", index, store.task.seed_images[index].size);
  renderSelection();
  for (const button of getElement("mask-list").children) button.ariaCurrent = Number(button.value) === index;
  getElement("mask-list").querySelector('[aria-current="true"]').scrollIntoView({ block: "nearest" });
}

function renderSelection() {
  if (selectedIndex === null) return;
  const { file_name, size, mask } = store.task.seed_images[selectedIndex];
  canvas.overlay.replaceChildren(...(canvas.isPrompted ? [] : [createMaskOutline(mask, size)]));
  getElement("mask-file").textContent = file_name;
  getElement("mask-status").textContent = describeMask(mask);
  getElement("save-mask").disabled = !canvas.prompt;
  getElement("discard-mask").disabled = !canvas.isPrompted;
}

function describeMask(mask) {
  if (canvas.isPrompted) return canvas.prompt ? "The new mask is not saved yet." : "Segmenting…";
  if (!mask) return store.task.mask_error;
  if (mask.is_corrected) return "Corrected. The next run uses this mask.";
  return mask.doubt_reason ? `The mask ${mask.doubt_reason}.` : "Nothing unusual was found in this mask.";
}

async function saveMask() {
  const { prompt } = canvas;
  if (!prompt) return;
  const isSaved = await saveChange("task", "PUT", `seeds/${selectedIndex}/mask`, prompt);
  if (isSaved && canvas.prompt === prompt) canvas.clearPrompt();
}

function moveSelection(step) {
  if (order.length) selectImage(order.at((order.indexOf(selectedIndex) + step) % order.length));
}

store.addEventListener("task", renderTask);
getElement("save-mask").onclick = saveMask;
getElement("discard-mask").onclick = () => canvas.clearPrompt();

export const masksView = {
  show: renderTask,
  getShortcuts: () => ({
    ...(canvas.prompt && { enter: saveMask }),
    escape: () => canvas.clearPrompt(),
    arrowleft: () => moveSelection(-1),
    arrowright: () => moveSelection(1),
  }),
};
