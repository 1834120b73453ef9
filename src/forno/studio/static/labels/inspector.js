// The current photo, its labels and the question about it.

import { createButton, createElement, setText } from "../dom.js";
import { createStage } from "../drag.js";
import { formatLabel, formatName, formatNumber, formatPercent, toMap } from "../format.js";
import { createImageView } from "../image.js";
import { findAttribute } from "../requests.js";
import { observe, state, update } from "../store.js";
import { showToast } from "../toast.js";
import { answerQuestion, dispatch, movePosition, redoCorrection, toggleLabel, undoCorrection } from "./actions.js";
import { correctLabel, getLabels } from "./corrections.js";
import { getCurrentEntry } from "./search.js";

export const DIGIT_KEYS = [..."1234567890"];

const createActionButton = (text, key, action, classes) =>
  createButton([createElement("span", text), createElement("kbd", key)], () => dispatch(action), classes);
const formatPrediction = ({ kind }, value) => (kind === "flag" ? formatPercent(value) : formatNumber(value));

export function createInspector(dataset) {
  const imageView = createImageView(
    "inspector",
    "Current photo",
    () => getCurrentEntry() && { path: `labels/photos/${getCurrentEntry().index}/picture` },
  );
  const [prefix, attributeName, suffix] = [createElement("span"), createElement("em"), createElement("span")];
  const [explanation, fileName, endMessage] = [
    createElement("p.hint"),
    createElement("p.hint.file-name"),
    createElement("p.empty"),
  ];
  const yesButton = createActionButton("Yes", "Y", () => answerQuestion(1), ".primary");
  const noButton = createActionButton("No", "N", () => answerQuestion(0), ".primary");
  const undoButton = createActionButton("Undo", "Z", undoCorrection, ".quiet");
  const redoButton = createActionButton("Redo", "⇧Z", redoCorrection, ".quiet");
  const stage = createStage(imageView);
  const question = createElement(
    "div.question",
    createElement("div", { "aria-live": "polite" }, createElement("h3", prefix, attributeName, suffix), explanation),
    createElement(
      "div.actions",
      yesButton,
      noButton,
      createActionButton("Cannot tell", "U", () => answerQuestion(null)),
    ),
  );
  const labelList = createElement("div.labels", dataset.attributes.map(createLabelRow));
  const navigation = createElement(
    "div.actions",
    createActionButton("Back", "←", () => movePosition(-1), ".quiet"),
    createActionButton("Skip", "→", () => movePosition(1), ".quiet"),
    undoButton,
    redoButton,
  );

  observe(() => {
    const entry = getCurrentEntry();
    const { entries, next, summary } = state.labels;
    undoButton.disabled = !state.corrections.undoStack.length;
    redoButton.disabled = !state.corrections.redoStack.length;
    stage.hidden = question.hidden = labelList.hidden = fileName.hidden = !entry;
    endMessage.hidden = Boolean(entry);
    setText(
      endMessage,
      !summary || next !== null ? "Loading…" : entries.length ? "That was the last photo." : "No photo matches.",
    );
    if (!entry) return;
    const photo = state.labels.photos.get(entry.index);
    const attribute = findAttribute(dataset, entry.attribute);
    const label = formatLabel(attribute, getLabels(photo).get(attribute.name));
    const predicted = toMap(photo.predicted).get(attribute.name);
    const original = photo.changed.includes(attribute.name)
      ? `, changed from ${formatLabel(attribute, toMap(photo.original).get(attribute.name))}`
      : "";
    setText(prefix, attribute.kind === "flag" ? "Does it show " : "Is ");
    setText(attributeName, formatName(attribute.name));
    setText(suffix, attribute.kind === "flag" ? "?" : ` ${label}?`);
    setText(
      explanation,
      `Labelled ${label}${original}.${predicted == null ? "" : ` The audit predicts ${formatPrediction(attribute, predicted)}.`}`,
    );
    const view = Object.entries(photo.view ?? {}).map(
      ([name, value]) => `${name} ${value.toFixed(name === "angle" ? 0 : 2)}`,
    );
    setText(fileName, [photo.file_name, ...view].join(" · "));
  });
  return createElement(
    "section.card.inspector",
    { "aria-label": "Inspector", tabindex: -1 },
    createElement("div", stage, endMessage),
    createElement("div", question, navigation, labelList, fileName),
  );
}

function createLabelRow(attribute, index) {
  const { name } = attribute;
  const isBinary = attribute.kind === "flag";
  const input = isBinary
    ? createElement("input", { type: "checkbox", onchange: () => dispatch(() => toggleLabel(name)) })
    : createLabelInput(name);
  const prediction = createElement("span.value", { title: "The audit's prediction" });
  const shortcut = isBinary && DIGIT_KEYS[index] && createElement("kbd", { "aria-hidden": "true" }, DIGIT_KEYS[index]);
  const node = createElement(
    isBinary ? "label.label" : "label.label.continuous",
    { title: name },
    input,
    createElement("span.name", formatName(name)),
    prediction,
    shortcut,
  );
  input.ariaLabel = formatName(name);
  observe(() => {
    const entry = getCurrentEntry();
    if (!entry) return;
    const photo = state.labels.photos.get(entry.index);
    const [value, predicted] = [getLabels(photo).get(name), toMap(photo.predicted).get(name)];
    if (isBinary) Object.assign(input, { checked: value >= 0.5, indeterminate: value == null });
    else if (document.activeElement !== input) input.value = value ?? "";
    setText(prediction, predicted == null ? "" : formatPrediction(attribute, predicted));
    node.classList.toggle("current", name === entry.attribute);
    node.classList.toggle("changed", photo.changed.includes(name));
  });
  return node;
}

/** Enter or a loss of focus saves the typed number, and Escape cancels it. */
function createLabelInput(name) {
  const input = createElement("input", { type: "number", step: "any", min: -3e38, max: 3e38, placeholder: "unknown" });
  let editedEntry = null;
  input.addEventListener("input", () => (editedEntry ??= getCurrentEntry()));
  input.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") editedEntry = null;
    if (key === "Escape" || key === "Enter") input.closest(".inspector").focus();
  });
  input.addEventListener("blur", () =>
    update(() => {
      if (editedEntry && !input.validity.valid)
        showToast(`Not saved: ${formatName(name)} must be a number, or empty for unknown.`, { isError: true });
      else if (editedEntry) correctLabel(editedEntry, name, input.value === "" ? null : input.valueAsNumber);
      editedEntry = null;
    }),
  );
  return input;
}
