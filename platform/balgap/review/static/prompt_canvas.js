// An image on which clicks and a dragged box select one object, whose outline the server returns.

import { getImageUrl, sendRequest, showError } from "./api.js";
import { createOutline, createSvgElement, drawImage, getRectangle } from "./elements.js";

const IMAGE_SIZE = 1600;
const MIN_DRAG_DISTANCE = 6; // in screen pixels

export class PromptCanvas {
  /** The prompt whose outline is shown, or null. */
  prompt = null;
  /** Holds what the view draws, in the image's pixels. */
  overlay = createSvgElement("g");

  #svg;
  #onChange;
  #image = null;
  #requestedPrompt = null;
  #dragStart = null;
  #preview = createSvgElement("g");
  #markers = createSvgElement("g");

  constructor(svg, onChange) {
    this.#svg = svg;
    this.#onChange = onChange;
    svg.oncontextmenu = (event) => event.preventDefault();
    svg.onpointerdown = (event) => {
      if (!this.#image) return;
      this.#dragStart = event;
      svg.setPointerCapture(event.pointerId);
    };
    svg.onpointermove = (event) => {
      if (this.#dragStart && this.#isDrag(event)) this.#drawMarkers({ box: this.#getDraggedBox(event) });
    };
    svg.onpointerup = (event) => {
      if (this.#dragStart) this.#extendPrompt(event);
      this.#dragStart = null;
    };
    svg.onpointercancel = () => {
      this.#dragStart = null;
      this.#drawMarkers(this.#requestedPrompt);
    };
  }

  /** Whether the user has marked an object, whose outline may still be on its way. */
  get isPrompted() {
    return this.#requestedPrompt !== null;
  }

  /** Show an image of `role` whose full size is `size`, and have the server embed it. */
  showImage(role, index, size) {
    const path = `${role}/${index}`;
    if (this.#image?.path === path) return;
    this.#image = { path, size };
    drawImage(this.#svg, getImageUrl(role, index, IMAGE_SIZE), [0, 0, ...size], this.#preview, this.overlay, this.#markers);
    this.clearPrompt();
    // The delay keeps the images that the user only passes through from queueing up.
    setTimeout(() => {
      if (this.#image.path === path) sendRequest("POST", `${path}/embedding`).catch((error) => showError(error.message));
    }, 400);
  }

  clearPrompt() {
    this.#requestedPrompt = null;
    this.#drawMarkers(null);
    this.#showResult(null, null);
  }

  async #extendPrompt(event) {
    const prompt = { points: [], background_points: [] };
    if (this.#isDrag(event)) {
      prompt.box = this.#getDraggedBox(event);
    } else {
      Object.assign(prompt, structuredClone(this.#requestedPrompt));
      const isBackground = event.shiftKey || event.button === 2;
      if (isBackground && !this.#requestedPrompt) return showError("First click the object, or drag a box around it.");
      prompt[isBackground ? "background_points" : "points"].push(this.#getImagePoint(event));
    }
    this.#requestedPrompt = prompt;
    this.prompt = null;
    this.#onChange();
    this.#drawMarkers(prompt);
    this.#svg.ariaBusy = true;
    try {
      const { outline } = await sendRequest("POST", `${this.#image.path}/outline`, prompt);
      if (this.#requestedPrompt !== prompt) return;
      showError("");
      this.#showResult(prompt, outline);
    } catch (error) {
      if (this.#requestedPrompt !== prompt) return;
      showError(error.message);
      this.clearPrompt();
    }
  }

  #showResult(prompt, outline) {
    this.prompt = prompt;
    this.#svg.ariaBusy = false;
    this.#preview.replaceChildren(...(outline ? [createOutline(outline, [0, 0, ...this.#image.size])] : []));
    this.#onChange();
  }

  #drawMarkers(prompt) {
    this.#markers.replaceChildren();
    if (!prompt) return;
    if (prompt.box) this.#markers.append(createSvgElement("rect", { class: "prompt-box", ...getRectangle(prompt.box) }));
    const radius = 6 / this.#svg.getScreenCTM().a;
    for (const [name, points] of [["object-point", prompt.points], ["background-point", prompt.background_points]]) {
      for (const [cx, cy] of points ?? []) this.#markers.append(createSvgElement("circle", { class: name, cx, cy, r: radius }));
    }
  }

  #isDrag({ clientX, clientY }) {
    return Math.hypot(clientX - this.#dragStart.clientX, clientY - this.#dragStart.clientY) >= MIN_DRAG_DISTANCE;
  }

  #getDraggedBox(event) {
    const [[x1, y1], [x2, y2]] = [this.#dragStart, event].map((corner) => this.#getImagePoint(corner));
    return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
  }

  #getImagePoint({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.#svg.getScreenCTM().inverse());
    return [x, y].map((value, axis) => Math.min(Math.max(value, 0), this.#image.size[axis] - 0.5));
  }
}
