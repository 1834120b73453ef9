// Image requests: `{attributes, regions, seed, truncation}`. The first two are Maps by attribute name.

import { clamp, formatName } from "./format.js";
import { getMaskUrl, isMask } from "./regions.js";

export const MAX_SEED = Number.MAX_SAFE_INTEGER;
export const VIEW_NAMES = ["angle", "scale", "dx", "dy"];
const DEFAULT_VIEW = Object.entries({ angle: 20, scale: 1.8, dx: 0, dy: 0 });
const DEFAULT_TRUNCATION = 0.7;

export const isBinary = ({ kind, category }) => kind === "flag" && !category;
export const isView = (model, { name }) => model.has_view && VIEW_NAMES.includes(name);
export const findAttribute = (model, name) => model.attributes.find((attribute) => attribute.name === name);
export const sampleSeed = () => Math.floor(Math.random() * 1e6);

/** Returns the binary attributes. The first two are far apart in the model's list, and likely to differ. */
export function listContrastingAttributes(model) {
  const binary = model.attributes.filter(isBinary);
  return [...new Set([binary[0], binary[Math.floor(binary.length * 0.7)], ...binary])].filter(Boolean);
}

/** Returns a request that is likely to look good: a typical latent and a centered, whole object. */
export function createDefaultRequest(model, seed = 0) {
  const selected = listContrastingAttributes(model)[seed];
  const attributes = new Map([...(selected ? [[selected.name, 1]] : []), ...(model.has_view ? DEFAULT_VIEW : [])]);
  return { attributes, regions: new Map(), seed, truncation: DEFAULT_TRUNCATION };
}

/** Returns a copy of `request` with only the attributes of `model`, clamped to its ranges. */
export function adaptRequest(request, model) {
  const specified = model.attributes.filter(({ name }) => request.attributes.has(name));
  const attributes = new Map(
    specified.map(({ name, low, high }) => [name, clamp(request.attributes.get(name), low, high)]),
  );
  const regions = new Map(
    [...request.regions].filter(([name]) => attributes.has(name) && isBinary(findAttribute(model, name))),
  );
  return { ...request, attributes, regions };
}

/** Returns `request` as the HTTP API takes it for `model`. */
export function createRequestBody(request, model) {
  const body = adaptRequest(request, model);
  for (const [name, region] of body.regions) if (isMask(region)) body.regions.set(name, getMaskUrl(region));
  return body;
}

/** Names the attributes that `adaptRequest` omits, or returns "". */
export function describeOmitted(request, model) {
  const names = [...request.attributes.keys()].filter((name) => !findAttribute(model, name));
  return names.length ? `This model has no ${names.map(formatName).join(", ")}.` : "";
}

/** Returns the image source for `route`, which is "generate" or "blend". */
export function createModelSource(route, model, body) {
  const path = `${route}?model=${model.index}`;
  return { path, previewPath: model.preview_size < model.size && `${path}&preview=true`, body, model };
}

export const createGenerateSource = (model, request) =>
  createModelSource("generate", model, createRequestBody(request, model));

/** Returns every attribute of any model, as the first model that has it defines it. */
export function mergeModels(models) {
  const byName = Map.groupBy(
    models.flatMap((model) => model.attributes),
    ({ name }) => name,
  );
  return { attributes: [...byName.values()].map(([first]) => first), has_view: models.some((model) => model.has_view) };
}
