// Histograms of the dataset's attributes, which also set the search's filters.

import { toJson } from "../api.js";
import { createSelect, createElement, setText } from "../dom.js";
import { formatCount, formatName, formatNumber } from "../format.js";
import { createRange } from "../inputs.js";
import { findAttribute } from "../requests.js";
import { observe, session, state, update } from "../store.js";

const BINARY_FILTERS = { any: undefined, yes: [0.5, 1], no: [0, 0.4999999], unknown: "unknown" };
const UNBOUNDED = 1e38; // a handle at its limit also admits corrected values outside the range
const query = session.labelQuery;

const findHistogram = (name) => state.labels.summary?.histograms.find((histogram) => histogram.name === name);

/** Sets or removes a filter, and asks about the most recently filtered attribute. */
function setFilter(name, filter) {
  query.filters.delete(name);
  if (filter) query.filters.set(name, filter);
  const isLabel = (key) => findAttribute(state.server.dataset, key);
  if (isLabel(name) && (filter || query.attribute === name))
    query.attribute = [...query.filters.keys()].findLast(isLabel) ?? null;
}

export function createFilters() {
  const node = createElement("div.filters");
  const names = new Set();
  observe(() => {
    for (const histogram of state.labels.summary?.histograms ?? []) {
      if (names.has(histogram.name)) continue;
      names.add(histogram.name);
      node.append((histogram.kind === "flag" ? createBinaryFilter : createRangeFilter)(histogram));
    }
  });
  return node;
}

function createBinaryFilter({ name }) {
  const [bar, count] = [createElement("span.fraction"), createElement("span.value")];
  const keys = Object.keys(BINARY_FILTERS);
  const select = createSelect(
    `Filter by ${formatName(name)}`,
    keys.map((key) => [key, key]),
    (key) => update(() => setFilter(name, BINARY_FILTERS[key])),
  );
  const node = createElement(
    "div.filter",
    createElement("span.name", { title: name }, formatName(name)),
    count,
    select,
    bar,
  );
  observe(() => {
    const selected = keys.find((key) => toJson(BINARY_FILTERS[key]) === toJson(query.filters.get(name)));
    if (select.value !== selected) select.value = selected;
    const { counts: [no, yes] = [0, 0], unknown = 0 } = findHistogram(name) ?? {};
    setText(count, `${yes.toLocaleString("en")} yes`);
    node.title = `${yes} yes, ${no} no, ${unknown} unknown`;
    bar.style.setProperty("--fraction", yes / (no + yes + unknown || 1));
  });
  return node;
}

function createRangeFilter({ name, low, high, counts: initialCounts }) {
  const getBounds = () => {
    const [min, max] = query.filters.get(name) ?? [low, high];
    return [Math.max(min, low), Math.min(max, high)];
  };
  const setBounds = (min, max) =>
    setFilter(name, (min > low || max < high) && [min > low ? min : -UNBOUNDED, max < high ? max : UNBOUNDED]);
  const handles = [
    createRange(
      `${formatName(name)}, from`,
      { low, high },
      () => getBounds()[0],
      (value) => setBounds(Math.min(value, getBounds()[1]), getBounds()[1]),
    ),
    createRange(
      `${formatName(name)}, to`,
      { low, high },
      () => getBounds()[1],
      (value) => setBounds(getBounds()[0], Math.max(value, getBounds()[0])),
    ),
  ];
  const bins = initialCounts.map(() => createElement("span"));
  const [boundsText, chart] = [createElement("span.value"), createElement("div.histogram", { role: "img" }, bins)];
  const getBinEdge = (index) => low + ((high - low) * index) / bins.length;
  observe(() => {
    const [min, max] = getBounds();
    const { counts = initialCounts, unknown = 0 } = findHistogram(name) ?? {};
    setText(boundsText, `${formatNumber(min)} to ${formatNumber(max)}`);
    chart.ariaLabel = `Histogram of ${formatName(name)}: ${counts.join(", ")}, and ${unknown} unknown`;
    bins.forEach((bin, index) => {
      bin.classList.toggle("excluded", getBinEdge(index + 1) < min || getBinEdge(index) > max);
      bin.style.setProperty("--fraction", counts[index] / Math.max(1, ...counts));
      bin.title = formatCount(counts[index], "photo");
    });
  });
  return createElement(
    "div.filter",
    createElement("span.name", { title: name }, formatName(name)),
    boundsText,
    chart,
    createElement("div.handles", handles),
  );
}
