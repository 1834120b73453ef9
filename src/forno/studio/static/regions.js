// Regions. Each is a name from REGION_NAMES, or a bitmask of MASK_SIZE² cells in URL-safe base64.

import { createElement } from "./dom.js";

export const REGION_NAMES = ["left", "right", "top", "bottom", "center"];
export const MASK_SIZE = 32;
const CELL_COUNT = MASK_SIZE ** 2;
const CENTER_RADIUS = 0.55; // as in forno.data.regions
const MAX_CACHED_URLS = 64;
const dataUrls = new Map();

/** The center of each cell, from -1 to 1 across the object's bounding box, or across the image. */
export const CELL_CENTERS = Array.from({ length: CELL_COUNT }, (_, index) =>
  [index % MASK_SIZE, Math.floor(index / MASK_SIZE)].map((position) => (2 * position + 1) / MASK_SIZE - 1),
);

export const isMask = (region) => Boolean(region) && !REGION_NAMES.includes(region);
export const isValidRegion = (text) =>
  REGION_NAMES.includes(text) || (/^[\w-]{171}$/.test(text) && decodeRegion(text).includes(true));

export function encodeMask(cells) {
  const bytes = new Uint8Array(CELL_COUNT / 8);
  cells.forEach((isInside, index) => (bytes[index >> 3] |= isInside << (index & 7)));
  return btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
}

/** Returns one boolean for each cell, in row-major order. */
export function decodeRegion(region) {
  const bytes = isMask(region) && atob(region.replaceAll("-", "+").replaceAll("_", "/"));
  if (bytes) return CELL_CENTERS.map((_, index) => Boolean((bytes.charCodeAt(index >> 3) >> (index & 7)) & 1));
  return CELL_CENTERS.map(
    ([u, v]) =>
      ({ left: u < 0, right: u > 0, top: v < 0, bottom: v > 0, center: Math.hypot(u, v) < CENTER_RADIUS })[region],
  );
}

export const createMaskCanvas = () => createElement("canvas.mask", { width: MASK_SIZE, height: MASK_SIZE });

/** Draws `cells` in white, over black with the alpha value `backgroundAlpha`. */
export function drawMask(canvas, cells, backgroundAlpha) {
  const pixels = cells.flatMap((isInside) => (isInside ? [255, 255, 255, 255] : [0, 0, 0, backgroundAlpha]));
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), MASK_SIZE), 0, 0);
}

/** Returns a bitmask as the data URL of a PNG, which the server and the shown command both read. */
export function getMaskUrl(mask) {
  if (!dataUrls.has(mask)) {
    if (dataUrls.size >= MAX_CACHED_URLS) dataUrls.clear();
    const canvas = createMaskCanvas();
    drawMask(canvas, decodeRegion(mask), 255);
    dataUrls.set(mask, canvas.toDataURL());
  }
  return dataUrls.get(mask);
}
