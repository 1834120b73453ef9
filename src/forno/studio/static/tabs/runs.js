// The Runs tab: the status, metrics and samples of a training run.

import { ConnectionError, fetchJson, getConnectionSignal, toJson } from "../api.js";
import { createChart } from "../chart.js";
import { createCard, createElement, setChildren, setText } from "../dom.js";
import { formatCount, formatName, formatNumber } from "../format.js";
import { createImageView } from "../image.js";
import { createRange } from "../inputs.js";
import { sleep } from "../scheduling.js";
import { observe, state, update } from "../store.js";

const POLL_INTERVAL_MS = 2000;
const COUNTER_KEYS = ["step", "images", "seconds", "retries", "progress"];
const QUALITY_KEYS = ["distance", "variety", "diversity"];
const STATE_TEXTS = { running: "Running", finished: "Finished", stopped: "Stopped", empty: "Not started" };
const METRIC_DESCRIPTIONS = new Map(
  Object.entries({
    distance: "Fréchet distance from the real images. Lower is better.",
    variety: "Diversity of features for one request. Real images score 1.",
    diversity: "Diversity of structure, ignoring tint. Real images score 1.",
    generator: "Generator loss. It fluctuates, and does not measure quality.",
    discriminator: "Discriminator loss. Near 0, it separates fakes too easily.",
    attributes: "Attribute error on generated images. Lower is better.",
    classifier: "Classifier loss on real images. Lower is better.",
    view: "Error between requested and predicted view. Lower is better.",
    grain: "Instance noise, which rises while the discriminator leads.",
    unseen: "Background error outside the photos' frames.",
    disagreement: "Error between the low- and high-resolution outputs.",
    mismatch: "Discriminator loss on real images with wrong labels.",
    real_sign: "Mean sign of the logits of real images. Near 1 is overfitting.",
    augment: "Augmentation probability, which rises with overfitting.",
    r1: "R1 gradient penalty, which keeps the discriminator smooth.",
    path_length: "Path length penalty, which keeps the latent space smooth.",
    kl: "KL divergence of the conditioning augmentation.",
    cycle: "Feature error between generated and real images.",
    reconstruction: "L1 error from the paired real images. It is 0 once pairing ends.",
    color: "L1 error from the colors of the sampled codes. Lower is better.",
    semantic: "DINO feature distance from the paired real images. Lower is better.",
    mmd: "DINO feature distance between generated and real batches, up to a constant.",
  }),
);

function describeMetric(name) {
  const description =
    METRIC_DESCRIPTIONS.get(name.replace(/^detail_/, "")) ?? "Mean over the steps since the previous save.";
  return name.startsWith("detail_") ? `On crops: ${description}` : description;
}

function formatAge(seconds) {
  const [unit, length] = Object.entries({ day: 86400, hour: 3600, minute: 60 }).find(
    ([, length]) => seconds >= length,
  ) ?? ["second", 1];
  return `${formatCount(Math.floor(seconds / length), unit)} ago`;
}

async function pollRun(node) {
  do {
    if (state.isOnline && !document.hidden) {
      try {
        const signal = getConnectionSignal();
        const status = await fetchJson("run/status", { signal });
        const run = await fetchJson("run", { signal });
        update(() => (state.run = { ...state.run, ...run, status, error: null }));
      } catch (error) {
        if (!(error instanceof ConnectionError)) update(() => (state.run = { ...state.run, error: error.message }));
      }
    }
    await sleep(POLL_INTERVAL_MS);
  } while (node.isConnected);
}

function listWarnings({ status, error }) {
  return [
    error,
    status?.collapsed &&
      "Diversity has collapsed: images of one request are nearly identical. best.safetensors holds the best model so far.",
    status?.retries &&
      `Training returned to a checkpoint ${formatCount(status.retries, "time")} to retry steps with a non-finite loss.`,
    status?.state === "stopped" && "Training is not running. To continue, repeat its command.",
  ].filter(Boolean);
}

function listStatistics({ log = [], status }) {
  const { step, images, seconds } = log.at(-1) ?? {};
  const statistics = {
    "Last saved": status?.seconds_since_save == null ? null : formatAge(status.seconds_since_save),
    Steps: step,
    "Images seen": images,
    Minutes: seconds && Number(formatNumber(seconds / 60)),
    Retries: log.length ? status.retries : null,
  };
  return Object.entries(statistics).filter(([, value]) => value != null);
}

const listLossKeys = (log) =>
  [...new Set(log.flatMap(Object.keys))].filter((name) => ![...COUNTER_KEYS, ...QUALITY_KEYS].includes(name));

function createCharts(log, names) {
  return names.map((name) => {
    const points = log.filter((entry) => Object.hasOwn(entry, name)).map((entry) => [entry.images ?? 0, entry[name]]);
    return points.length > 0 && createChart(formatName(name), describeMetric(name), points);
  });
}

function createSamplesCard() {
  const getGrids = () => state.run?.samples ?? [];
  const getIndex = () => Math.min(state.run?.selectedIndex ?? Infinity, getGrids().length - 1);
  const getSource = () => getGrids().length > 0 && { path: `run/samples/${getGrids()[getIndex()]}`, group: "run" };
  const imageView = createImageView("samples", "Sample grid", getSource);
  const position = createElement("span.value");
  observe(() => {
    card.hidden = !getGrids().length;
    range.max = getGrids().length - 1;
    if (!card.hidden)
      position.textContent = range.ariaValueText = `${formatCount(getGrids()[getIndex()], "image")} seen`;
  });
  // At its maximum, the slider follows new grids.
  const selectGrid = (index) => (state.run.selectedIndex = index < getGrids().length - 1 ? index : null);
  const range = createRange("Training progress", { low: 0, high: 1e9, step: 1 }, getIndex, selectGrid);
  const card = createCard(
    "Samples",
    createElement("div.row", range, position),
    createElement("div.sample-grid", { tabindex: 0 }, imageView.node),
  );
  return card;
}

export function createRunsTab() {
  const badge = createElement("span.badge", { role: "status" });
  const [statistics, warnings, qualityCharts, lossCharts] = [
    "dl.statistics",
    "div.warnings",
    "div.charts",
    "div.charts",
  ].map((selector) => createElement(selector));
  const emptyMessage = createElement("p.empty", "Nothing is logged yet. Training saves about once a minute.");
  let renderedLog;
  observe(() => {
    const run = state.run ?? {};
    badge.dataset.state = state.isOnline ? run.status?.state : "unknown";
    setText(badge, STATE_TEXTS[badge.dataset.state] ?? "Unknown");
    setChildren(
      statistics,
      listStatistics(run).map(([name, value]) =>
        createElement("div", createElement("dt", name), createElement("dd", value.toLocaleString("en"))),
      ),
    );
    setChildren(
      warnings,
      listWarnings(run).map((text) => createElement("p.warning", text)),
    );
    emptyMessage.hidden = run.log?.length !== 0;
    if (!run.log || renderedLog === toJson(run.log)) return;
    renderedLog = toJson(run.log);
    setChildren(qualityCharts, createCharts(run.log, QUALITY_KEYS));
    setChildren(lossCharts, createCharts(run.log, listLossKeys(run.log)));
  });
  const node = createElement(
    "div.runs",
    createElement(
      "div.toolbar",
      createElement("div.toolbar", createElement("h2.heading", state.server.run), badge),
      statistics,
    ),
    warnings,
    emptyMessage,
    qualityCharts,
    createSamplesCard(),
    lossCharts,
  );
  pollRun(node);
  return node;
}
