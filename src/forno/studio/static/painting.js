// Tools that restrict binary attributes to regions: a brush, named regions and half-and-half.

import { createButton, createSelect, createElement, setText } from "./dom.js";
import { createDragHint, getObjectEllipse } from "./drag.js";
import { clamp, formatName } from "./format.js";
import { createRange } from "./inputs.js";
import { CELL_CENTERS, createMaskCanvas, decodeRegion, drawMask, encodeMask, isMask, REGION_NAMES } from "./regions.js";
import { findAttribute, isBinary, listContrastingAttributes } from "./requests.js";
import { observe, state, update } from "./store.js";

const RADIUS_LIMITS = { low: 0.08, high: 0.5, step: 0.01 }; // the image spans -1 to 1
const { brush } = state;

const listPaintableNames = ({ model }) => model.attributes.filter(isBinary).map(({ name }) => name);

/** Defaults to an absent attribute, so that the first stroke visibly adds something. */
function getBrushAttribute(binding) {
  const names = listContrastingAttributes(binding.model).map(({ name }) => name);
  return names.includes(brush.attribute)
    ? brush.attribute
    : (names.find((name) => !binding.getValue(name)) ?? names[0]);
}

/** The region of an attribute that a photo already has is the area to remove it from. */
const isRemoval = (binding, name) => binding.getDefault(findAttribute(binding.model, name)) > 0;

function setRegion(binding, name, region) {
  const { request } = binding;
  request.attributes.set(name, isRemoval(binding, name) ? 0 : request.attributes.get(name) || 1);
  if (region) request.regions.set(name, region);
  else request.regions.delete(name);
}

/** Paints or erases the cells within `brush.radius` of the segment from `start` to `end`. */
function applyStroke(binding, start, end) {
  const name = (brush.attribute = getBrushAttribute(binding));
  const region = binding.request.regions.get(name);
  const isShrinking = (brush.tool === "erase") !== isRemoval(binding, name);
  const cells = region
    ? decodeRegion(region)
    : CELL_CENTERS.map(() => isShrinking && binding.request.attributes.has(name));
  const box = getObjectEllipse(binding);
  const [deltaX, deltaY] = [end.x - start.x, end.y - start.y];
  let isChanged = false;
  CELL_CENTERS.forEach(([u, v], index) => {
    const [x, y] = [box.cx + u * box.rx - start.x, box.cy + v * box.ry - start.y];
    const fraction = clamp((x * deltaX + y * deltaY) / (deltaX ** 2 + deltaY ** 2 || 1), 0, 1);
    if (Math.hypot(x - fraction * deltaX, y - fraction * deltaY) > brush.radius || cells[index] !== isShrinking) return;
    cells[index] = !isShrinking;
    isChanged = true;
  });
  if (!isChanged) return;
  if (cells.includes(true)) setRegion(binding, name, encodeMask(cells));
  else binding.setValue(name, undefined);
}

/** Returns a layer for the stage that receives the pointer while a brush tool is selected. */
export function createBrushLayer(binding) {
  const maskCanvas = createMaskCanvas();
  const cursor = createElement("span.cursor");
  const layer = createElement("div.brush", maskCanvas, cursor);
  let lastPoint, drawnRegion;

  const setBox = (node, { cx, cy, rx, ry }) =>
    Object.assign(node.style, {
      left: `${50 * (1 + cx - rx)}%`,
      top: `${50 * (1 + cy - ry)}%`,
      width: `${100 * rx}%`,
      height: `${100 * ry}%`,
    });

  function handlePointer(event) {
    event.stopPropagation(); // the stage would move the object
    if (!event.isPrimary) return;
    const { left, top, width, height } = layer.getBoundingClientRect();
    const point = { x: (2 * (event.x - left)) / width - 1, y: (2 * (event.y - top)) / height - 1 };
    setBox(cursor, { cx: point.x, cy: point.y, rx: brush.radius, ry: brush.radius });
    if (event.type === "pointerdown" && !event.button) {
      layer.setPointerCapture(event.pointerId);
      lastPoint = point;
    }
    if (!layer.hasPointerCapture(event.pointerId) || !lastPoint) return;
    update(() => applyStroke(binding, lastPoint, point));
    lastPoint = point;
  }

  for (const type of ["pointerdown", "pointermove"]) layer.addEventListener(type, handlePointer);
  observe(() => {
    layer.hidden = !brush.tool || !listPaintableNames(binding).length;
    if (layer.hidden) return;
    const region = binding.request.regions.get(getBrushAttribute(binding));
    maskCanvas.hidden = !region;
    setBox(maskCanvas, getObjectEllipse(binding));
    if (region && region !== drawnRegion) drawMask(maskCanvas, decodeRegion((drawnRegion = region)), 0);
  });
  return layer;
}

const isHalfAndHalf = ({ request }) =>
  request.regions.size > 0 && [...request.regions.values()].every((region) => ["left", "right"].includes(region));

/** Splits the requested attributes between the halves, adding absent ones until there are two. */
function toggleHalves(binding) {
  if (isHalfAndHalf(binding)) return binding.request.regions.clear();
  const names = listContrastingAttributes(binding.model).map(({ name }) => name);
  const requested = names.filter((name) => binding.request.attributes.get(name) > 0);
  const absent = names.filter((name) => !binding.getValue(name));
  const selected = [...requested, ...absent].slice(0, Math.max(2, requested.length));
  selected.forEach((name, index) => setRegion(binding, name, index < selected.length / 2 ? "left" : "right"));
}

/** Returns the region tools, and the hint for the gestures that the stage currently accepts. */
export function createRegionTools(binding) {
  const names = listPaintableNames(binding);
  const dragHint = binding.model.has_view && createDragHint();
  if (!names.length) return dragHint;

  function createToggle(label, isPressed, toggle) {
    const button = createButton(label, () => update(toggle), ".toggle");
    observe(() => (button.ariaPressed = isPressed()));
    return button;
  }

  const createToolToggle = (label, tool) =>
    createToggle(
      label,
      () => brush.tool === tool,
      () => (brush.tool = brush.tool === tool ? null : tool),
    );
  const attributeSelect = createSelect(
    "Attribute to paint",
    names.map((name) => [name, formatName(name)]),
    (name) => update(() => (brush.attribute = name)),
  );
  const regionOptions = ["unchanged", "everywhere", ...REGION_NAMES, "painted"].map((key) => [key, key]);
  const regionSelect = createSelect("Region", regionOptions, (key) =>
    update(() => {
      brush.attribute = getBrushAttribute(binding);
      if (key === "unchanged") binding.setValue(brush.attribute, undefined);
      else setRegion(binding, brush.attribute, key !== "everywhere" && key);
    }),
  );

  regionSelect.lastChild.hidden = true;
  const sizeRange = createRange(
    "Brush size",
    RADIUS_LIMITS,
    () => brush.radius,
    (radius) => (brush.radius = radius),
  );
  const brushHint = createElement("p.hint");
  const options = createElement(
    "div.actions.brush-options",
    attributeSelect,
    regionSelect,
    createElement("label.row", "Brush size", sizeRange),
    brushHint,
  );

  observe(() => {
    const name = getBrushAttribute(binding);
    const region = binding.request.regions.get(name);
    const regionKey = isMask(region)
      ? "painted"
      : (region ?? (binding.request.attributes.has(name) ? "everywhere" : "unchanged"));
    if (attributeSelect.value !== name) attributeSelect.value = name;
    if (regionSelect.value !== regionKey) regionSelect.value = regionKey;
    options.hidden = !brush.tool;
    const isPresent = isRemoval(binding, name);
    setText(regionSelect.firstChild, isPresent ? "not removed" : "not added");
    const effect = brush.tool === "erase" ? "remove" : isPresent ? "restore" : "add";
    setText(brushHint, `Drag over the image to ${effect} ${formatName(name)}.`);
    if (dragHint) dragHint.hidden = Boolean(brush.tool);
  });
  return [
    createElement(
      "div.actions.tools",
      { role: "group", "aria-label": "Region tools" },
      createToggle(
        "Half and half",
        () => isHalfAndHalf(binding),
        () => toggleHalves(binding),
      ),
      createToolToggle("Paint", "paint"),
      createToolToggle("Erase", "erase"),
    ),
    options,
    dragHint,
  ];
}
