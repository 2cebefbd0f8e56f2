// Shows whole target images, on which the user adds the objects that the model missed.

import { saveChange, sendRequest, showError, store } from "./api.js";
import { ClassPicker } from "./class_picker.js";
import { createSvgElement, getElement, getRectangle } from "./elements.js";
import { PromptCanvas } from "./prompt_canvas.js";

const CONFIRMING_OUTCOMES = ["yes", "corrected", "added"];

const classPicker = new ClassPicker(getElement("missed-classes"), addObject);
const canvas = new PromptCanvas(getElement("missed-canvas"), () => classPicker.setEnabled(() => Boolean(canvas.prompt)));
let image = null;
let lastRequest = null;

/** Show the first usable image from `index` in the direction of `step`. */
async function loadImage(index, step = 1) {
  const request = { index, step };
  lastRequest = request;
  const response = await sendRequest("GET", `target/${index}?step=${step}`).catch((error) => showError(error.message));
  if (request !== lastRequest || !response || getElement("missed-view").hidden) return;
  image = response;
  history.replaceState(null, "", `#missed/${image.index}`);
  renderImage();
}

function renderImage() {
  canvas.showImage("target", image.index, image.size);
  const confirmedObjects = image.answers.filter(({ outcome }) => CONFIRMING_OUTCOMES.includes(outcome));
  canvas.overlay.replaceChildren(
    ...(image.detections ?? []).map((object) => createLabelledBox(object, "detected")),
    ...confirmedObjects.map((object) => createLabelledBox(object, "confirmed")),
  );
  getElement("missed-file").textContent = image.file_name;
  const suffix = image.detections ? "" : ", detecting…";
  getElement("missed-position").textContent = `Image ${image.index + 1} of ${store.state.image_count}${suffix}`;
}

function createLabelledBox({ box, class_name }, styleName) {
  const fontSize = 13 / getElement("missed-canvas").getScreenCTM().a;
  const position = { x: box[0] + fontSize / 4, y: box[1] + fontSize, "font-size": fontSize };
  const label = createSvgElement("text", position, class_name);
  return createSvgElement("g", { class: styleName }, createSvgElement("rect", getRectangle(box)), label);
}

async function addObject(className) {
  const body = { prompt: canvas.prompt, class_name: className };
  if (await saveChange("state", "POST", `target/${image.index}/objects`, body)) canvas.clearPrompt();
}

function moveImage(step) {
  if (image) loadImage(image.index + step, step);
}

store.addEventListener("state", () => {
  if (lastRequest && !getElement("missed-view").hidden) loadImage(lastRequest.index, lastRequest.step);
});
getElement("previous-image").onclick = () => moveImage(-1);
getElement("next-image").onclick = () => moveImage(1);

export const missedView = {
  show: (index) => loadImage(index ?? image?.index ?? 0),
  getShortcuts: () => ({
    ...classPicker.shortcuts,
    arrowleft: () => moveImage(-1),
    arrowright: () => moveImage(1),
    escape: () => canvas.clearPrompt(),
  }),
};
