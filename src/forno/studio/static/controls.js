// Controls that are generated from a model's attributes.

import { createButton, createSelect, createElement, setText } from "./dom.js";
import { clamp, formatName, formatPercent } from "./format.js";
import { createNumberInput, createRange, createRowLabel, createSlider } from "./inputs.js";
import { isMask } from "./regions.js";
import { findAttribute, isBinary, isView, MAX_SEED, sampleSeed } from "./requests.js";
import { observe, update } from "./store.js";

const VIEW_DESCRIPTIONS = { angle: "camera tilt", scale: "object size", dx: "left and right", dy: "up and down" };

/**
 * Returns accessors for the attributes of `request`. An unspecified attribute has the value
 * `getDefault(attribute)`: the one that the seed sampled, or that was predicted for a photo.
 */
export function bindAttributes(model, request, getDefault) {
  const getSpecified = ({ name, low, high }) =>
    request.attributes.has(name) ? clamp(request.attributes.get(name), low, high) : undefined;
  return {
    model,
    request,
    getSpecified,
    getDefault: (attribute) => getDefault(attribute) ?? clamp(0, attribute.low, attribute.high),
    getValue(name) {
      const attribute = findAttribute(model, name);
      return getSpecified(attribute) ?? this.getDefault(attribute);
    },
    setValue(name, value) {
      if (!value) request.regions.delete(name);
      if (value === undefined) request.attributes.delete(name);
      else request.attributes.set(name, value);
    },
  };
}

/** Binds `request` with the values that were sampled for the image of `imageView` as defaults. */
export const bindToImage = (model, request, imageView) =>
  bindAttributes(model, request, (attribute) =>
    isBinary(attribute) ? 0 : imageView.getImage()?.values.get(attribute.name),
  );

function createBinaryControl(binding, attribute, isCompact) {
  const { name } = attribute;
  const getAmount = () => binding.getValue(name);
  const getRegion = () => binding.request.regions.get(name);
  const isDefault = (amount) => amount === binding.getDefault(attribute) && !(amount && getRegion());
  const setAmount = (amount) => binding.setValue(name, isDefault(amount) ? undefined : amount);
  const checkbox = createElement("input", {
    type: "checkbox",
    onchange: () => update(() => setAmount(Number(checkbox.checked))),
  });
  const chip = createElement("label.chip", { title: name }, checkbox, createElement("span", formatName(name)));
  const percent = createElement("span.value");
  const node = isCompact
    ? chip
    : createElement(
        "div.row.binary",
        chip,
        createRange(`${formatName(name)}, amount`, attribute, getAmount, setAmount),
        percent,
      );
  observe(() => {
    checkbox.checked = getAmount() > 0;
    const regionText = isMask(getRegion()) ? "painted" : getRegion();
    setText(percent, regionText && getAmount() === 1 ? regionText : formatPercent(getAmount()));
    node.classList.toggle("unspecified", !checkbox.checked);
  });
  return node;
}

function createClassSelect(binding, category, classes) {
  const options = [["", ""], ...classes.map(({ name }) => [name, formatName(name)])];
  const select = createSelect(formatName(category), options, (selected) =>
    update(() => classes.forEach(({ name }) => binding.setValue(name, name === selected ? 1 : undefined))),
  );
  const automaticOption = select.options[0];
  const mixtureOption = select.appendChild(createElement("option", { hidden: true })); // set only by a link
  const node = createElement("div.row", createRowLabel(formatName(category)), select);
  observe(() => {
    const specified = classes.filter((attribute) => binding.getSpecified(attribute) !== undefined);
    const present = specified.filter(binding.getSpecified);
    const sampled = !specified.length && classes.find(binding.getDefault);
    setText(automaticOption, sampled ? `Automatic (${formatName(sampled.name)})` : "Automatic");
    setText(
      mixtureOption,
      specified.map(({ name }) => `${formatName(name)} ${formatPercent(binding.getValue(name))}`).join(", "),
    );
    if (present.length === 1 && binding.getSpecified(present[0]) === 1) select.value = present[0].name;
    else (specified.length ? mixtureOption : automaticOption).selected = true;
    node.classList.toggle("unspecified", !specified.length);
  });
  return node;
}

const createContinuousControl = (binding, attribute, description) =>
  createSlider(
    formatName(attribute.name),
    attribute,
    () => binding.getSpecified(attribute),
    (value) => binding.setValue(attribute.name, value),
    { description, getDefault: () => binding.getDefault(attribute) },
  );

/** Returns the controls for all attributes but the view, or false if there are none. */
export function createAttributeControls(binding, { isCompact = false } = {}) {
  const attributes = binding.model.attributes.filter((attribute) => !isView(binding.model, attribute));
  const categories = Map.groupBy(
    attributes.filter(({ category }) => category),
    ({ category }) => category,
  );
  return (
    attributes.length > 0 && [
      [...categories].map(([category, classes]) => createClassSelect(binding, category, classes)),
      createElement(
        isCompact ? "div.chips" : "div",
        attributes.filter(isBinary).map((attribute) => createBinaryControl(binding, attribute, isCompact)),
      ),
      attributes
        .filter(({ kind }) => kind === "number")
        .map((attribute) => createContinuousControl(binding, attribute)),
    ]
  );
}

export const createViewControls = (binding) =>
  Object.entries(VIEW_DESCRIPTIONS).map(([name, description]) =>
    createContinuousControl(binding, findAttribute(binding.model, name), description),
  );

/** Returns the controls for the seed and the truncation of `request`. */
export function createStyleControls(request) {
  const setSeed = (seed) => (request.seed = seed);
  const { input, error } = createNumberInput(
    "seed",
    { low: 0, high: MAX_SEED, isInteger: true },
    () => request.seed,
    setSeed,
  );
  input.className = "seed";
  return [
    createElement(
      "div.row",
      createRowLabel("seed", "the variation"),
      input,
      createButton("Shuffle", () => update(() => setSeed(sampleSeed()))),
    ),
    error,
    createSlider(
      "truncation",
      { low: 0, high: 2 },
      () => request.truncation,
      (value) => (request.truncation = value),
      { description: "typical to varied" },
    ),
  ];
}
