// Asks about one candidate at a time.

import { getImageUrl, saveChange, store } from "./api.js";
import { ClassPicker, createThumbnails } from "./class_picker.js";
import { createOutline, createSvgElement, drawImage, getCorners, getElement, getRectangle } from "./elements.js";

const CROP_SIZE = 900;
const OVERVIEW_SIZE = 256;
const SEED_IMAGE_COUNT = 8;

const getQuestion = () => store.state?.questions[0];
const getCropUrl = (question) => getImageUrl("target", question.image_index, CROP_SIZE, question.region);
const getOverviewUrl = (question) => getImageUrl("target", question.image_index, OVERVIEW_SIZE);
const classPicker = new ClassPicker(getElement("question-classes"), (className) => saveAnswer("yes", className));
let renderedQuestion = null;

function saveAnswer(answer, className) {
  const question = getQuestion();
  if (question) saveChange("state", "PUT", `answers/${question.id}`, { answer, class_name: className });
}

function openWholeImage() {
  location.hash = `missed/${getQuestion()?.image_index ?? 0}`;
}

function renderState() {
  const { questions, searched_count, image_count, skipped_images } = store.state;
  const [question, ...nextQuestions] = questions;
  const progress = getElement("search-progress");
  progress.textContent = `Searched ${searched_count} of ${image_count} images`;
  if (skipped_images.length) progress.append(`, skipped ${skipped_images.length}`);
  progress.title = skipped_images.join("\n");
  for (const element of document.querySelectorAll("[data-question]")) element.hidden = !question;
  getElement("no-question").hidden = Boolean(question);
  getElement("no-question").textContent = describeEmptyQueue(progress.textContent);

  if (question && JSON.stringify(question) !== renderedQuestion) renderQuestion(question);
  renderedQuestion = JSON.stringify(question);
  for (const url of nextQuestions.flatMap((next) => [getCropUrl(next), getOverviewUrl(next)])) new Image().src = url;
}

function describeEmptyQueue(progressText) {
  const { error, is_search_complete, skipped_images } = store.state;
  if (error) return error;
  if (!is_search_complete) return `Looking for candidates…\n${progressText}`;
  const summary = "No questions are left. Add missed objects and check the masks, then use `balgap run` to learn from your answers.";
  return [summary, "", progressText, ...skipped_images.slice(0, 5)].join("\n");
}

function renderQuestion(question) {
  const box = [getCorners(question.box)];
  const outline = createOutline(question.outline.length ? question.outline : box);
  // The answer is about the box, which a ragged mask alone would not show.
  if (question.outline.length) outline.prepend(createSvgElement("rect", { class: "prompt-box", ...getRectangle(question.box) }));
  drawImage(getElement("question-crop"), getCropUrl(question), question.region, outline);
  const wholeImage = [0, 0, ...question.size];
  drawImage(getElement("question-overview"), getOverviewUrl(question), wholeImage, createOutline(box));
  getElement("question-file").textContent = question.file_name;
  getElement("question-class").textContent = question.class_name;
  getElement("questions-view").dataset.questionId = question.id;
  classPicker.setEnabled((className) => className !== question.class_name);
  renderSeedImages();
}

function renderSeedImages() {
  const thumbnails = createThumbnails(getQuestion()?.class_name, SEED_IMAGE_COUNT);
  getElement("question-seed-images").replaceChildren(...thumbnails);
}

store.addEventListener("state", renderState);
store.addEventListener("task", renderSeedImages);
for (const answer of ["yes", "no", "skip"]) getElement(`answer-${answer}`).onclick = () => saveAnswer(answer);
getElement("open-image").onclick = openWholeImage;

export const questionsView = {
  show() {},
  getShortcuts: () => ({
    ...classPicker.shortcuts,
    y: () => saveAnswer("yes"),
    n: () => saveAnswer("no"),
    s: () => saveAnswer("skip"),
    arrowright: () => saveAnswer("yes"),
    arrowleft: () => saveAnswer("no"),
    m: openWholeImage,
  }),
};
