// The queue of label corrections. One leaves it only when it is saved, or explicitly discarded.

import { ConnectionError, fetchJson } from "../api.js";
import { createButton, createElement, setText } from "../dom.js";
import { formatCount, formatLabel, formatName, toMap } from "../format.js";
import { findAttribute } from "../requests.js";
import { observe, observePage, state, update } from "../store.js";
import { showError, showToast } from "../toast.js";

const { corrections, labels } = state;

export const getUnsaved = (photo) => corrections.queue.filter(({ entry }) => entry.index === photo.index);

/** Returns the labels of `photo`, including its unsaved corrections. */
export const getLabels = (photo) =>
  new Map([...toMap(photo.labels), ...getUnsaved(photo).map(({ attribute, value }) => [attribute, value])]);

function enqueueCorrection(entry, change, reverted = null) {
  const photo = labels.photos.get(entry.index);
  const correction = {
    ...change,
    entry,
    reverted,
    source: photo.source,
    dataset: state.server.dataset,
    previous: getLabels(photo),
  };
  corrections.queue.push(correction);
  corrections.error = null;
  return correction;
}

export function correctLabel(entry, attribute, value) {
  corrections.undoStack.push(enqueueCorrection(entry, { attribute, value }));
  corrections.redoStack.length = 0;
}

/** Reverts the last correction on `sourceStack`, and returns the correction that does so. */
export function revertCorrection(sourceStack, targetStack) {
  const reverted = sourceStack.pop();
  targetStack.push(enqueueCorrection(reverted.entry, invertCorrection(reverted), reverted));
  return targetStack.at(-1);
}

function invertCorrection({ attribute, value, previous, dataset }) {
  // Selecting a class clears the previous class, so the inverse selects that one again.
  const { category } = findAttribute(dataset, attribute);
  const previousClass =
    value === 1 &&
    category &&
    dataset.attributes.find((other) => other.category === category && previous.get(other.name) === 1);
  const name = previousClass ? previousClass.name : attribute;
  return { attribute: name, value: previous.get(name) };
}

export const describeChange = ({ dataset, attribute }, value) =>
  `${formatName(attribute)} to ${formatLabel(findAttribute(dataset, attribute), value)}`;

async function saveCorrection(correction) {
  const { entry, source, dataset, reverted } = correction;
  if (dataset.name !== state.server.dataset?.name)
    throw new Error(`Restart the studio with --dataset ${dataset.name}.`);
  // By now, `reverted.previous` holds the server's labels, which another tab may have written.
  if (reverted) Object.assign(correction, invertCorrection(reverted));
  const { attribute, value } = correction;
  const expected = reverted ? new Map([[reverted.attribute, reverted.value]]) : undefined;
  const isRetry = correction.wasSent;
  correction.wasSent = true;
  const { previous, ...photo } = await fetchJson(`labels/photos/${entry.index}`, {
    method: "PATCH",
    body: { attribute, value, source, expected },
  });
  const replacedValue = toMap(previous).get(attribute);
  correction.value = toMap(photo.labels).get(attribute);
  const isUnchanged = replacedValue === correction.value;
  if (!reverted && !isUnchanged && replacedValue !== correction.previous.get(attribute)) {
    showToast(`Another tab or program had set ${describeChange(correction, replacedValue)}. Undo restores that.`);
  }
  if (!(isRetry && isUnchanged)) correction.previous = toMap(previous); // else only the response was lost
  labels.photos.set(photo.index, photo);
}

/** Removes `correction`, and those that revert it, from the queue and the history. */
function discardCorrection(correction) {
  const isDependent = (other) => other === correction || (other.reverted && isDependent(other.reverted));
  for (const name of ["queue", "undoStack", "redoStack"])
    corrections[name] = corrections[name].filter((other) => !isDependent(other));
  corrections.error = null;
  corrections.savedCount++;
}

async function sendNextCorrection() {
  const [correction] = corrections.queue;
  if (!correction || corrections.isSending || corrections.error || !state.isOnline) return;
  corrections.isSending = true;
  try {
    await saveCorrection(correction);
    corrections.queue.shift();
    corrections.savedCount++;
  } catch (error) {
    if (error.status === 412) {
      discardCorrection(correction);
      showError(error);
    } else if (!(error instanceof ConnectionError)) corrections.error = error.message;
  }
  update(() => (corrections.isSending = false));
}

export function createSaveStatus() {
  const text = createElement("span");
  const buttons = [
    createButton("Try again", () => update(() => (corrections.error = null))),
    createButton("Discard the oldest", () => update(() => discardCorrection(corrections.queue[0])), ".quiet"),
  ];
  const node = createElement("p.save-status", { role: "status" }, text, buttons);
  observe(() => {
    const { queue, error, undoStack, redoStack } = corrections;
    const reason = error ?? (state.isOnline ? null : "Saving resumes when the studio responds.");
    const savedText = undoStack.length + redoStack.length ? "Saved to disk" : "";
    node.dataset.state = !queue.length ? "saved" : reason ? "failed" : "saving";
    setText(
      text,
      !queue.length
        ? savedText
        : reason
          ? `${formatCount(queue.length, "correction")} not saved. ${reason}`
          : "Saving…",
    );
    for (const button of buttons) button.hidden = !error;
  });
  return node;
}

observePage(() => {
  if (!state.isOnline) corrections.error = null; // a restart may remove the cause
  sendNextCorrection();
});
addEventListener("beforeunload", (event) => corrections.queue.length && event.preventDefault());
