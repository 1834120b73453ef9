// Meters that compare an image's requested attributes with the classifier's predictions.

import { ConnectionError, fetchJson, getConnectionSignal } from "./api.js";
import { createElement, setText } from "./dom.js";
import { clamp, formatInRange, formatName, formatPercent, toMap } from "./format.js";
import { createJobView, ensureJob, startJob } from "./jobs.js";
import { scheduleWhenIdle } from "./scheduling.js";
import { observe, state, update } from "./store.js";

async function predictImage(image) {
  image.prediction = { state: "pending" };
  let prediction = null;
  try {
    const values = await fetchJson(`predict?model=${image.model.index}`, {
      body: image.blob,
      signal: getConnectionSignal(),
    });
    prediction = { state: "done", values: toMap(values) };
  } catch (error) {
    if (!(error instanceof ConnectionError)) prediction = { state: "failed", error: error.message };
  }
  update(() => (image.prediction = prediction));
}

export function createPredictionView(model, imageView) {
  const jobPath = `predictor?model=${model.index}`;
  const meters = model.attributes.map(createMeter);
  const legend = createElement(
    "p.legend",
    createElement("span.swatch.requested"),
    "requested",
    createElement("span.swatch.predicted"),
    "predicted",
  );
  const list = createElement(
    "div.meters",
    { hidden: true },
    meters.map((meter) => meter.node),
    legend,
  );
  const hint = createElement("p.hint");
  const getStatus = () => {
    const status = imageView.getImage() && ensureJob(jobPath);
    return status?.state === "done" ? imageView.getImage().prediction : status;
  };
  const retry = () => {
    imageView.getImage().prediction = null;
    startJob(jobPath);
  };
  const node = createElement(
    "div",
    createJobView(getStatus, { retry, failurePrefix: "Predictions are unavailable. " }),
    list,
    hint,
  );
  const needsPrediction = () =>
    state.isOnline &&
    state.jobs.get(jobPath)?.state === "done" &&
    imageView.isCurrent() &&
    !imageView.getImage().prediction &&
    !node.closest("details:not([open])");
  let shownValues;

  observe(() => {
    if (needsPrediction()) scheduleWhenIdle(node, () => needsPrediction() && predictImage(imageView.getImage()));
    const image = imageView.getImage();
    const values = image?.prediction?.values;
    list.ariaBusy = !values || !imageView.isCurrent();
    if (!values || values === shownValues) return;
    shownValues = values;
    list.hidden = !values.size;
    setText(hint, values.size ? "" : "This model has no classifier.");
    for (const meter of meters) meter.render(image.values, values);
  });
  return node;
}

function createMeter({ name, kind, low, high }) {
  const requestedMark = createElement("span.requested");
  const valueText = createElement("span.value");
  const track = createElement(
    "span.track",
    { role: "meter", "aria-label": `${formatName(name)}, predicted`, "aria-valuemin": low, "aria-valuemax": high },
    createElement("span.predicted"),
    requestedMark,
  );
  const node = createElement(
    "div.meter",
    createElement("span.name", { title: name }, formatName(name)),
    track,
    valueText,
  );
  const formatValue = kind === "flag" ? formatPercent : (value) => formatInRange(value, low, high);
  const toFraction = (value) => clamp((value - low) / (high - low || 1), 0, 1);

  function render(requestedValues, predictedValues) {
    node.hidden = !predictedValues.has(name);
    if (node.hidden) return;
    const [requested, predicted] = [requestedValues.get(name) ?? 0, predictedValues.get(name)];
    track.style.setProperty("--requested", toFraction(requested));
    track.style.setProperty("--predicted", toFraction(predicted));
    requestedMark.hidden = kind === "flag" && !requested;
    valueText.textContent = formatValue(predicted);
    track.ariaValueNow = clamp(predicted, low, high);
    track.title = track.ariaValueText = `${formatValue(predicted)} predicted, ${formatValue(requested)} requested`;
  }
  return { node, render };
}
