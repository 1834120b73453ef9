// The URL fragment, which holds the tab, the model and the tab's requests.

import { isValidRegion } from "./regions.js";
import { adaptRequest, createDefaultRequest, findAttribute, isBinary, MAX_SEED, mergeModels } from "./requests.js";
import { getModel, session, state } from "./store.js";
import { showToast } from "./toast.js";

export const TAB_NAMES = ["make", "blend", "edit", "labels", "runs"];
const MIX_KEYS = ["attribute_mix", "style_mix"];

export function createLink() {
  const model = getModel();
  const { models } = state.server;
  const { tab, make, blend } = session;
  const pairs = [["tab", tab]];
  if (models.length > 1) pairs.push(["model", model.name]);
  if (tab === "make") pairs.push(...encodeRequest("", make, model));
  if (tab === "blend") {
    pairs.push(...encodeRequest("a.", blend.first, model), ...encodeRequest("b.", blend.second, model));
    pairs.push(...MIX_KEYS.map((key) => [key, blend[key]]));
    if (models.length > 1) pairs.push(...encodeRequest("both.", blend.comparison, mergeModels(models)));
  }
  return new URL(`#${new URLSearchParams(pairs)}`, location).href;
}

function encodeRequest(prefix, request, model) {
  const { attributes, regions, seed, truncation } = adaptRequest(request, model);
  const pairs = [["seed", seed], ...[...attributes].map(([name, value]) => [`set.${name}`, value])];
  for (const [name, region] of regions) pairs.push([`region.${name}`, region]);
  if (truncation !== 1) pairs.push(["truncation", truncation]);
  return pairs.map(([key, value]) => [prefix + key, value]);
}

/** Copies the link's state into the session, and reports the parameters that are invalid. */
export function applyLink(params) {
  const { models } = state.server;
  const errors = [];

  function readNumber(key, low, high, fallback, isInteger = false) {
    if (!params.has(key)) return fallback;
    const value = Number(params.get(key) || NaN);
    if (value >= low && value <= high && (!isInteger || Number.isInteger(value))) return value;
    errors.push(`${key} (it must be ${isInteger ? "an integer " : ""}from ${low} to ${high})`);
    return fallback;
  }

  // With a seed, the link holds a whole request. Without one, it modifies the default request.
  function decodeRequest(prefix, model, defaultSeed) {
    const request = createDefaultRequest(model, defaultSeed);
    if (params.has(`${prefix}seed`)) Object.assign(request, { attributes: new Map(), truncation: 1 });
    for (const key of [...params.keys()].filter((key) => key.startsWith(`${prefix}set.`))) {
      const attribute = findAttribute(model, key.slice(`${prefix}set.`.length));
      if (!attribute) errors.push(`${key} (this model has no such attribute)`);
      const value = attribute && readNumber(key, attribute.low, attribute.high);
      if (value !== undefined) request.attributes.set(attribute.name, value);
    }
    for (const [key, region] of [...params].filter(([key]) => !prefix && key.startsWith("region."))) {
      const attribute = findAttribute(model, key.slice("region.".length));
      if (attribute && isBinary(attribute) && isValidRegion(region)) {
        request.regions.set(attribute.name, region);
        request.attributes.set(attribute.name, request.attributes.get(attribute.name) ?? 1);
      } else errors.push(`${key} (it needs a binary attribute and a valid region)`);
    }
    request.seed = readNumber(`${prefix}seed`, 0, MAX_SEED, defaultSeed, true);
    request.truncation = readNumber(`${prefix}truncation`, 0, 2, request.truncation);
    return request;
  }

  const modelKey = params.get("model") ?? "0";
  const linkedModel =
    models.find(({ name }) => name === params.get("model")) ?? models.find(({ index }) => String(index) === modelKey);
  if (!linkedModel) errors.push(`model ${modelKey} (the studio does not serve it)`);
  const model = linkedModel ?? models[0];
  session.modelName = model.name;
  session.tab = TAB_NAMES.includes(params.get("tab")) ? params.get("tab") : "make";
  if (session.tab === "make" || !session.make) session.make = decodeRequest("", model, 0);
  if (session.tab === "blend" || !session.blend) {
    session.blend = {
      first: decodeRequest("a.", model, 0),
      second: decodeRequest("b.", model, 1),
      comparison: decodeRequest("both.", mergeModels(models), 0),
      ...Object.fromEntries(MIX_KEYS.map((key) => [key, readNumber(key, 0, 1, 0.5)])),
    };
  }
  state.linkCount++;
  if (errors.length) showToast(`Ignored in the link: ${errors.join(", ")}.`, { isError: true });
}
