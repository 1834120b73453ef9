// Direct manipulation of the view by pointer, pinch, wheel and keyboard.

import { createElement } from "./dom.js";
import { clamp } from "./format.js";
import { findAttribute, VIEW_NAMES } from "./requests.js";
import { observe, update } from "./store.js";

const KEY_STEPS = new Map(
  Object.entries({
    ArrowLeft: ["dx", -0.02],
    ArrowRight: ["dx", 0.02],
    ArrowUp: ["dy", -0.02],
    ArrowDown: ["dy", 0.02],
    "+": ["scale", 0.05],
    "=": ["scale", 0.05],
    "-": ["scale", -0.05],
    "]": ["angle", 3],
    "[": ["angle", -3],
  }),
);
const DEGREES_PER_IMAGE_HEIGHT = 120;

const getView = (binding) => Object.fromEntries(VIEW_NAMES.map((name) => [name, binding.getValue(name)]));

/** Returns the object's outline in image coordinates from -1 to 1. Without a view, it spans the image. */
export function getObjectEllipse(binding) {
  if (!binding.model.has_view) return { cx: 0, cy: 0, rx: 1, ry: 1 };
  const { angle, scale, dx, dy } = getView(binding);
  return { cx: 2 * dx, cy: 2 * dy, rx: scale / 2, ry: (scale / 2) * Math.cos((angle * Math.PI) / 180) };
}

export const createDragHint = () =>
  createElement(
    "p.hint.centered",
    createElement("span.mouse-only", "Drag to move; Shift-drag to tilt and resize. Keys: arrows, + −, [ ]."),
    createElement("span.touch-only", "Drag the image to move the object; pinch to resize it."),
  );

/** Wraps `imageView`, under an optional `layer`. If the model has a view, gestures change it through `binding`. */
export function createStage(imageView, binding, layer) {
  if (!binding?.model.has_view) return createElement("div.stage", imageView.node, layer);
  const outline = createElement("svg:ellipse");
  const label = "Move the object: arrows move, plus and minus resize, square brackets tilt";
  const node = createElement(
    "div.stage.movable",
    { tabindex: 0, role: "application", "aria-label": label },
    imageView.node,
    createElement("svg:svg", { viewBox: "-1 -1 2 2", "aria-hidden": "true" }, outline),
    layer,
  );
  const pointers = new Map();
  let origin;

  // The outline needs no request, so it follows the pointer without latency.
  observe(() => {
    for (const [name, value] of Object.entries(getObjectEllipse(binding))) outline.setAttribute(name, value);
  });

  function setView(changes) {
    update(() => {
      for (const [name, value] of Object.entries(changes)) {
        const { low, high } = findAttribute(binding.model, name);
        binding.setValue(name, clamp(Number(value.toFixed(name === "angle" ? 1 : 3)), low, high));
      }
    });
  }

  function measureGesture() {
    const [first, second = first] = pointers.values();
    const [x, y] = ["x", "y"].map((axis) => (first[axis] + second[axis]) / 2 / node.clientWidth);
    return { x, y, distance: Math.hypot(first.x - second.x, first.y - second.y), shiftKey: first.shiftKey };
  }

  function restartGesture() {
    origin = pointers.size ? { ...measureGesture(), ...getView(binding) } : null;
    node.classList.toggle("dragging", pointers.size > 0);
  }

  node.addEventListener("pointerdown", (event) => {
    if (event.button || event.target.closest("button")) return;
    node.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    restartGesture();
  });
  node.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    pointers.set(event.pointerId, event);
    const { x, y, distance, shiftKey } = measureGesture();
    const [deltaX, deltaY] = [x - origin.x, y - origin.y];
    if (shiftKey !== origin.shiftKey) restartGesture();
    else if (shiftKey)
      setView({ angle: origin.angle - DEGREES_PER_IMAGE_HEIGHT * deltaY, scale: origin.scale + 2 * deltaX });
    else {
      const pinch = origin.distance ? { scale: (origin.scale * distance) / origin.distance } : {};
      setView({ dx: origin.dx + deltaX, dy: origin.dy + deltaY, ...pinch });
    }
  });
  for (const type of ["pointerup", "pointercancel"]) {
    node.addEventListener(type, (event) => pointers.delete(event.pointerId) && restartGesture());
  }
  node.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey) return; // set by a trackpad pinch; a plain wheel event scrolls the page
      event.preventDefault();
      setView({ scale: binding.getValue("scale") * Math.exp(-clamp(event.deltaY, -10, 10) / 100) });
    },
    { passive: false },
  );
  node.addEventListener("keydown", (event) => {
    if (!KEY_STEPS.has(event.key) || event.metaKey || event.ctrlKey !== event.altKey) return; // AltGr sets both
    event.preventDefault();
    const [name, step] = KEY_STEPS.get(event.key);
    setView({ [name]: binding.getValue(name) + step });
  });
  return node;
}
