// Line charts of logged metrics.

import { createElement } from "./dom.js";
import { formatNumber } from "./format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [300, 150, 44, 284, 8, 116];

/** Returns about four ticks at multiples of 1, 2 or 5 times a power of ten, which cover `values`. */
function computeTicks(values) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (low === high) [low, high] = [Math.min(0, low), Math.max(0, high) || (low ? 0 : 1)];
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= (high - low) / 4);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) =>
    Number(((first + index) * step).toPrecision(10)),
  );
}

const createScale = (ticks, start, end) => (value) =>
  start + ((end - start) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
const formatTick = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 5 });

/** `points` are `[images seen, value]` pairs. */
export function createChart(title, description, points) {
  const [xValues, yValues] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [xTicks, yTicks] = [computeTicks([0, ...xValues]), computeTicks(yValues)];
  const [scaleX, scaleY] = [createScale(xTicks, LEFT, RIGHT), createScale(yTicks, BOTTOM, TOP)];
  const createText = (x, y, anchor, text) => createElement("svg:text", { x, y, "text-anchor": anchor }, text);
  const readout = createElement("span.value");
  const marker = createElement("svg:circle", { r: 4 });

  function selectPoint(index) {
    marker.setAttribute("cx", scaleX(xValues[index]));
    marker.setAttribute("cy", scaleY(yValues[index]));
    readout.textContent = `${formatNumber(yValues[index])} at ${xValues[index].toLocaleString("en")}`;
  }

  function selectNearestPoint(event) {
    const box = svg.getBoundingClientRect();
    const distances = xValues.map((x) => Math.abs(scaleX(x) - (WIDTH * (event.x - box.left)) / box.width));
    selectPoint(distances.indexOf(Math.min(...distances)));
  }

  const svg = createElement(
    "svg:svg.chart",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": `${title}: from ${formatNumber(yValues[0])} to ${formatNumber(yValues.at(-1))}`,
      onpointerdown: selectNearestPoint,
      onpointermove: selectNearestPoint,
      onmouseleave: () => selectPoint(points.length - 1),
    },
    createElement("svg:path", { d: yTicks.map((tick) => `M${LEFT} ${scaleY(tick)}H${RIGHT}`).join("") }),
    createElement("svg:polyline", { points: points.map(([x, y]) => [scaleX(x), scaleY(y)]).join(" ") }),
    marker,
    yTicks.map((tick) => createText(LEFT - 6, scaleY(tick) + 4, "end", formatTick(tick))),
    xTicks.map((tick) => createText(scaleX(tick), BOTTOM + 16, "middle", formatTick(tick))),
    createText((LEFT + RIGHT) / 2, HEIGHT - 3, "middle", "images seen"),
  );
  selectPoint(points.length - 1);
  return createElement(
    "section.card",
    { "aria-label": title },
    createElement("div.toolbar", createElement("h2", title), readout),
    createElement("p.hint", description),
    svg,
  );
}
