// Range and number inputs that are bound to the store.

import { createButton, createElement, setText } from "./dom.js";
import { clamp, formatInRange } from "./format.js";
import { observe, update } from "./store.js";

const TOUCH_SLOP_PX = 8;

/** Returns a range input that calls `setValue` inside an update. By default it has 50 to 500 steps. */
export function createRange(label, { low, high, step }, getValue, setValue) {
  step ??= 10 ** Math.floor(Math.log10((high - low || 1) / 50));
  const roundToStep = (round, value) => Number((round(value / step) * step).toPrecision(12));
  const input = createElement("input", {
    type: "range",
    "aria-label": label,
    min: roundToStep(Math.floor, low),
    max: roundToStep(Math.ceil, high),
    step,
  });
  // Browsers move the thumb at touchstart, before they know whether the gesture is a scroll. So
  // the value is deferred until the touch proves to be a tap or a horizontal drag.
  let touch = null;

  const commit = (value) => update(() => setValue(clamp(value, low, high)));

  function render() {
    input.value = getValue();
    input.style.setProperty("--fraction", (input.value - input.min) / (input.max - input.min || 1));
  }

  function acceptTouch() {
    const { value } = touch;
    touch = null;
    if (value !== undefined) commit(value);
  }

  input.addEventListener("input", () => {
    if (!touch) return commit(input.valueAsNumber);
    touch.value = input.valueAsNumber;
    render();
  });
  input.addEventListener("pointerdown", ({ pointerType, x, y }) => (touch = pointerType === "mouse" ? null : { x, y }));
  input.addEventListener("pointermove", ({ x, y }) => {
    if (touch && Math.abs(x - touch.x) > Math.max(TOUCH_SLOP_PX, Math.abs(y - touch.y))) acceptTouch();
  });
  input.addEventListener("pointerup", ({ y }) => touch && Math.abs(y - touch.y) < TOUCH_SLOP_PX && acceptTouch());
  for (const type of ["touchend", "touchcancel", "keydown"])
    input.addEventListener(type, () => (touch = null), { passive: true });
  observe(render);
  return input;
}

/**
 * Returns a number input and its error message. Valid text takes effect as it is typed. Invalid text
 * and Escape restore the value at focus, which is undefined if the value was unspecified.
 */
export function createNumberInput(label, { low, high, isInteger }, getValue, setValue, getText = getValue) {
  const input = createElement("input.value", {
    type: "number",
    step: isInteger ? 1 : "any",
    min: low,
    max: high,
    "aria-label": label,
  });
  const error = createElement("p.field-error", { role: "alert" });
  let initialValue, typedValue;
  let isEdited = false;
  let isInvalid = false;

  input.addEventListener("focus", () => (initialValue = getValue()));
  input.addEventListener("input", () => {
    isEdited = true;
    isInvalid = input.value === "" || !input.validity.valid;
    update(() => setValue((typedValue = isInvalid ? initialValue : input.valueAsNumber)));
  });
  input.addEventListener("keydown", ({ key }) => {
    if (key === "Enter" && !isInvalid) initialValue = getValue();
    if (key !== "Escape") return;
    isEdited = false;
    update(() => setValue(initialValue));
  });
  observe(() => {
    isEdited &&= getValue() === typedValue; // rewriting the text during an edit would move the caret
    isInvalid &&= isEdited;
    if (!isEdited && input.value !== String(getText())) input.value = getText();
    input.ariaInvalid = isInvalid;
    setText(
      error,
      isInvalid
        ? `Enter ${isInteger ? "an integer" : "a number"} from ${low} to ${high}. Still using ${getText()}.`
        : "",
    );
  });
  return { input, error };
}

export const createRowLabel = (name, description) =>
  createElement("span.name", { title: name }, name, description && createElement("small", description));

/** A range input with a number input. With `getDefault`, the value may be undefined and can be reset. */
export function createSlider(label, limits, getValue, setValue, { description, getDefault } = {}) {
  const getShownValue = () => getValue() ?? getDefault();
  const getText = () => getValue() ?? formatInRange(getDefault(), limits.low, limits.high);
  const range = createRange(label, limits, getShownValue, setValue);
  const { input, error } = createNumberInput(`${label}, exact value`, limits, getValue, setValue, getText);
  const resetValue = () => {
    range.focus();
    update(() => setValue(undefined));
  };
  const resetButton = getDefault && createButton("↺", resetValue, ".reset");
  if (resetButton) resetButton.title = resetButton.ariaLabel = `Reset ${label}`;
  const row = createElement("div.row", createRowLabel(label, description), range, input, resetButton);
  observe(() => row.classList.toggle("unspecified", getValue() === undefined));
  return [row, error];
}
