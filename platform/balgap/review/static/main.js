// Switches between the views, dispatches keys, and polls the server.

import { refreshStore, saveChange, showError, store } from "./api.js";
import { getElement } from "./elements.js";
import { masksView } from "./masks_view.js";
import { missedView } from "./missed_view.js";
import { questionsView } from "./questions_view.js";

const VIEWS = { questions: questionsView, missed: missedView, masks: masksView };
const POLL_INTERVAL_MS = 1000;
const OUTCOME_LABELS = { yes: "yes", no: "no", corrected: "other class", added: "add", skip: "skip" };

let currentView = null;

/** Show the view that the URL's fragment names, as `#name` or `#name/index`. */
function showView() {
  const [requestedName, index] = location.hash.slice(1).split("/");
  const currentName = Object.hasOwn(VIEWS, requestedName) ? requestedName : "questions";
  for (const name of Object.keys(VIEWS)) getElement(`${name}-view`).hidden = name !== currentName;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${currentName}`;
  currentView = VIEWS[currentName];
  getElement("undo").disabled = !isUndoAvailable();
  currentView.show(/^\d+$/.test(index) ? Number(index) : undefined);
}

/** A mask is not an answer, so undoing in its view would remove something that the user is not looking at. */
function isUndoAvailable() {
  return Boolean(store.state?.last_answer) && currentView !== masksView;
}

function undoAnswer() {
  if (isUndoAvailable()) saveChange("state", "DELETE", `answers/${store.state.last_answer.id}`);
}

function renderHeader() {
  const { answer_counts, last_answer, error } = store.state;
  const total = Object.values(answer_counts).reduce((sum, count) => sum + count, 0);
  const outcomes = Object.keys(OUTCOME_LABELS).filter((outcome) => answer_counts[outcome]);
  getElement("answer-counts").textContent = `${total} saved`;
  getElement("answer-counts").title = outcomes.map((name) => `${OUTCOME_LABELS[name]}: ${answer_counts[name]}`).join("\n");
  getElement("undo-label").textContent = last_answer ? `Undo “${OUTCOME_LABELS[last_answer.outcome]}”` : "Undo";
  getElement("undo").title = last_answer?.class_name ?? "";
  getElement("undo").disabled = !isUndoAvailable();
  if (error) showError(error);
}

function handleKey(event) {
  if (!currentView || event.altKey || event.target.matches("input")) return;
  const hasModifier = event.ctrlKey || event.metaKey;
  const shortcuts = hasModifier ? { z: undoAnswer } : { ...currentView.getShortcuts(), u: undoAnswer };
  const action = shortcuts[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action(); // a held key must not answer questions that the user has not seen
}

async function pollServer() {
  try {
    if (!store.task?.are_masks_loaded) await refreshStore("task");
    await refreshStore("state");
    if (!currentView) showView();
  } catch (error) {
    showError(error.message);
  }
  setTimeout(pollServer, POLL_INTERVAL_MS);
}

store.addEventListener("state", renderHeader);
store.addEventListener("task", () => (getElement("task-name").textContent = store.task.name));
getElement("undo").onclick = undoAnswer;
addEventListener("hashchange", () => currentView && showView());
addEventListener("keydown", handleKey);
pollServer();
