// Images in the store. Each carries the source that produced it: `{path, previewPath, body, model}`.

import { ConnectionError, fetchBlob, getConnectionSignal, toJson } from "./api.js";
import { createButton, downloadBlob, createElement, setText } from "./dom.js";
import { toMap } from "./format.js";
import { runInForeground, scheduleWhenIdle } from "./scheduling.js";
import { observe, state, update } from "./store.js";
import { showError, showToast } from "./toast.js";

const SLOW_REQUEST_MS = 500;
const PREVIEW_THRESHOLD_MS = 35; // an input can wait for two requests and a frame, and 100 ms is noticeable
const DRAG_PAUSE_MS = 200;

export const createCanvas = (label) =>
  createElement("canvas.image", { role: "img", "aria-label": label, width: 1, height: 1 });

/** Draws `bitmap` at its own size, or clears the canvas if there is none. */
export function drawBitmap(canvas, bitmap) {
  const { width, height } = bitmap ?? { width: 1, height: 1 };
  // Assigning a size, even the same one, allocates a buffer and invalidates the layout.
  if (!bitmap || canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  if (bitmap) canvas.getContext("2d").drawImage(bitmap, 0, 0);
}

/** Adds `key`, which identifies the pixels, and `group`, within which an old image may stay visible. */
function identifySource(source) {
  if (!source) return null;
  const { instance } = state.server;
  return {
    ...source,
    key: toJson([instance, source.path, source.body]),
    group: toJson([instance, source.group ?? source.path]),
  };
}

/** Estimates the generator passes of a full image. Regions add one each, and one for their background. */
const countPasses = ({ body }) => (body?.regions?.size ? body.regions.size + 2 : 1);

async function loadImage(slot, source, isPreview = false) {
  const request = { startTime: performance.now(), index: ++slot.requestCount, isSlow: false };
  const kind = isPreview ? "preview" : "full";
  slot.requests[kind] = request;
  const slowTimer = setTimeout(() => update(() => (request.isSlow = true)), SLOW_REQUEST_MS);
  try {
    const path = isPreview ? source.previewPath : source.path;
    const { blob, headers } = await fetchBlob(path, { body: source.body, signal: getConnectionSignal() });
    const bitmap = await createImageBitmap(blob);
    const values = toMap(JSON.parse(headers.get("Forno-Values")));
    if (!isPreview) slot.passDurationMs = (performance.now() - request.startTime) / countPasses(source);
    // A preview and a full image can arrive in either order.
    if (slot.image?.index > request.index) bitmap.close();
    else {
      slot.image?.bitmap.close();
      slot.image = { ...source, index: request.index, isPreview, blob, bitmap, values };
      slot.failure = null;
    }
  } catch (error) {
    if (!(error instanceof ConnectionError)) slot.failure = { key: source.key, error };
  }
  clearTimeout(slowTimer);
  update(() => delete slot.requests[kind]);
}

/**
 * Shows the image of `getSource()`, stored under `slotName`. During a drag, a source whose full
 * image is slow is shown as a preview. A slot has at most one request of each kind in flight.
 * An outdated image is marked busy, and dimmed if its replacement is slow, failed or unreachable.
 */
export function createImageView(slotName, label, getSource, { isBackground = false, loadingText = "Loading" } = {}) {
  if (!state.images.has(slotName)) state.images.set(slotName, { requests: {}, requestCount: 0 });
  const slot = state.images.get(slotName);
  const canvas = createCanvas(label);
  const message = createElement("span");
  const retryButton = createButton("Try again", () => update(() => (slot.failure = null)));
  const overlay = createElement("div.overlay", { role: "status" }, message, retryButton);
  const node = createElement("div.frame", canvas, !isBackground && overlay);
  let source = null;
  let drawnImage = null;
  let pauseTimer = null; // set while a drag keeps changing the source

  const getImage = () => (source && slot.image?.group === source.group ? slot.image : null);
  const matchesSource = () => Boolean(source) && slot.image?.key === source.key;
  const isCurrent = () => matchesSource() && !slot.image.isPreview;
  const getError = () => (source && slot.failure?.key === source.key ? slot.failure.error : null);
  const canLoad = () => source && state.isOnline && !getError();
  const needsLoad = () => canLoad() && !slot.requests.full && !isCurrent();

  function readSource() {
    const previousKey = source?.key;
    source = identifySource(getSource());
    if (state.isDragging && source?.key === previousKey) return;
    clearTimeout(pauseTimer);
    const usePreview =
      state.isDragging &&
      !isBackground &&
      source?.previewPath &&
      slot.passDurationMs * countPasses(source) > PREVIEW_THRESHOLD_MS;
    pauseTimer = usePreview && setTimeout(() => update(() => (pauseTimer = null)), DRAG_PAUSE_MS);
  }

  function requestImage() {
    if (pauseTimer) {
      if (canLoad() && !slot.requests.preview && !matchesSource()) runInForeground(() => loadImage(slot, source, true));
    } else if (needsLoad()) {
      if (isBackground) scheduleWhenIdle(slot, () => needsLoad() && loadImage(slot, source));
      else runInForeground(() => loadImage(slot, source));
    }
  }

  observe(() => {
    readSource();
    if (drawnImage !== getImage()) drawBitmap(canvas, (drawnImage = getImage())?.bitmap);
    const isOutdated = Boolean(source) && !isCurrent();
    const errorText = getError()?.message ?? (state.isOnline ? "" : "Out of date: the studio is not responding");
    const { preview, full } = slot.requests;
    const isSlow = (pauseTimer ? preview : full)?.isSlow;
    canvas.ariaBusy = !isCurrent();
    node.classList.toggle("stale", isOutdated && Boolean(isBackground || isSlow || errorText));
    overlay.hidden = !node.classList.contains("stale");
    overlay.classList.toggle("loading", !errorText);
    setText(message, errorText || loadingText);
    retryButton.hidden = !getError();
    requestImage();
  });

  /** Saves the image of the current source, even if an older one or a preview is on screen, or that of `override`. */
  async function download(fileName, override) {
    const { path, body } = override ?? source;
    const isLoaded = !override && isCurrent();
    if (!isLoaded) showToast("Preparing the download…");
    try {
      downloadBlob((isLoaded ? slot.image : await fetchBlob(path, { body })).blob, fileName);
    } catch (error) {
      showError(new Error(`Nothing was downloaded. ${error.message}`));
    }
  }

  return { node, canvas, getImage, isCurrent, getError, download };
}
