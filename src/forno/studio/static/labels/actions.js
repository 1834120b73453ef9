// What the keys and buttons of the Labels tab do.

import { clamp } from "../format.js";
import { findAttribute } from "../requests.js";
import { state, update } from "../store.js";
import { showToast } from "../toast.js";
import { correctLabel, describeChange, getLabels, revertCorrection } from "./corrections.js";
import { getCurrentEntry } from "./search.js";

const { labels, corrections } = state;

const isBinaryLabel = (name) => findAttribute(state.server.dataset, name)?.kind === "flag";
const getCurrentValue = (name) => getLabels(labels.photos.get(getCurrentEntry().index)).get(name);

/** Queues `action`. Actions wait while the next page loads, so that each applies to its own photo. */
export const dispatch = (action) => update(() => labels.pendingActions.push(action));

export function runPendingActions() {
  const isPageLoading = () =>
    !getCurrentEntry() && labels.next !== null && state.isOnline && !labels.failure && !labels.isAwaitingJob;
  while (labels.pendingActions.length && !isPageLoading()) update(labels.pendingActions.shift());
}

/** The position `entries.length` is the end of the list, where no question is shown. */
export function movePosition(offset) {
  labels.position = clamp(labels.position + offset, 0, labels.entries.length);
}

function setLabel(name, value) {
  correctLabel(getCurrentEntry(), name, value);
}

export function toggleLabel(name) {
  if (getCurrentEntry() && isBinaryLabel(name)) setLabel(name, getCurrentValue(name) >= 0.5 ? 0 : 1);
}

/** `answer` is 1, 0 or null. For a continuous attribute, 1 confirms the value and 0 edits it. */
export function answerQuestion(answer) {
  if (!getCurrentEntry()) return showToast("There is no photo to answer for.");
  const { attribute } = getCurrentEntry();
  if (!isBinaryLabel(attribute) && answer === 0) return document.querySelector(".label.current input").select();
  setLabel(attribute, !isBinaryLabel(attribute) && answer === 1 ? getCurrentValue(attribute) : answer);
  movePosition(1);
}

export function cycleAttribute(offset) {
  const entry = getCurrentEntry();
  const names = state.server.dataset.attributes.map(({ name }) => name);
  if (entry) entry.attribute = names.at((names.indexOf(entry.attribute) + offset) % names.length);
}

/** Reverts a correction and shows its photo, even if the filters now exclude it. */
function revertAndShow(verb, sourceStack, targetStack) {
  if (!sourceStack.length) return showToast(`Nothing to ${verb.toLowerCase()}.`);
  const correction = revertCorrection(sourceStack, targetStack);
  const { entry } = correction;
  const position = labels.entries.findIndex(({ id }) => id === entry.id);
  if (position < 0) labels.entries.splice(labels.position, 0, entry);
  else labels.position = position;
  showToast(
    `${verb}: set ${describeChange(correction, correction.value)} in ${labels.photos.get(entry.index).file_name}.`,
  );
}

export const undoCorrection = () => revertAndShow("Undo", corrections.undoStack, corrections.redoStack);
export const redoCorrection = () => revertAndShow("Redo", corrections.redoStack, corrections.undoStack);
