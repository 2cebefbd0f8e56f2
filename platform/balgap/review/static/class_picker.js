// A button for each class. The keys 1 to 9 choose the first ones, and a filter finds the others.

import { getImageUrl, store } from "./api.js";
import { createElement } from "./elements.js";

const SHORTCUT_COUNT = 9;
const THUMBNAIL_SIZE = 256;

/** Return up to `count` thumbnails, spread evenly over the seed images of a class. */
export function createThumbnails(className, count) {
  const seedImages = store.task.seed_images.filter((seedImage) => seedImage.class_name === className);
  const length = Math.min(count, seedImages.length);
  return Array.from({ length }, (_, position) => {
    const { index, region, file_name } = seedImages[Math.floor((position * seedImages.length) / length)];
    const src = getImageUrl("seeds", index, THUMBNAIL_SIZE, region);
    return createElement("img", { loading: "lazy", src, alt: "", title: file_name });
  });
}

export class ClassPicker {
  #buttons = [];
  #isEnabled = () => true;
  #filter = createElement("input", { type: "search", placeholder: "Find a class: press /", "aria-label": "Find a class" });

  constructor(container, onChoose) {
    store.addEventListener("task", () => this.#render(container, onChoose));
    this.#filter.oninput = () => this.#applyFilter();
    this.#filter.onkeydown = ({ key }) => {
      if (key === "Enter" && this.#filter.value) this.#buttons.find((button) => !button.hidden)?.click();
      if (key === "Escape") this.#clearFilter();
    };
  }

  /** The actions by key. */
  get shortcuts() {
    const entries = this.#buttons.slice(0, SHORTCUT_COUNT).map((button, index) => [index + 1, () => button.click()]);
    return { ...Object.fromEntries(entries), "/": () => this.#filter.focus() };
  }

  /** Enable the buttons of the classes for which `isEnabled(className)` holds. */
  setEnabled(isEnabled) {
    this.#isEnabled = isEnabled;
    for (const button of this.#buttons) button.disabled = !isEnabled(button.value);
  }

  #render(container, onChoose) {
    this.#buttons = store.task.classes.map((name, index) => {
      const label = createElement("span", {}, name);
      const button = createElement("button", { value: name, title: name }, ...createThumbnails(name, 1), label);
      if (index < SHORTCUT_COUNT) button.append(createElement("kbd", {}, index + 1));
      button.onclick = () => {
        this.#clearFilter();
        onChoose(name);
      };
      return button;
    });
    this.#filter.hidden = this.#buttons.length <= SHORTCUT_COUNT;
    container.replaceChildren(this.#filter, ...this.#buttons);
    this.setEnabled(this.#isEnabled);
    this.#applyFilter();
  }

  #applyFilter() {
    const text = this.#filter.value.toLowerCase();
    for (const button of this.#buttons) button.hidden = !button.value.toLowerCase().includes(text);
  }

  #clearFilter() {
    this.#filter.value = "";
    this.#filter.blur();
    this.#applyFilter();
  }
}
