// The shell command that reproduces an image.

import { getMaskUrl, isMask } from "./regions.js";
import { adaptRequest } from "./requests.js";

// A new directory for each run, because `forno generate` does not overwrite files.
const OUTPUT_OPTION = '--out "$(mktemp -d forno-XXXXXX)"';

const quoteWord = (word) => (/^[\w.,:=/+-]+$/.test(word) ? word : `'${String(word).replaceAll("'", "'\\''")}'`);

/** Returns the POSIX command for `request`, as segments that should not wrap. */
export function buildCommand(model, request) {
  const { attributes, regions, seed, truncation } = adaptRequest(request, model);
  const [maskSegments, listed, settings] = [[], [], []];
  for (const { name, kind } of model.attributes.filter(({ name }) => attributes.has(name))) {
    const [value, region] = [attributes.get(name), regions.get(name)];
    const target = region ? `${name}:${region}` : name;
    if (isMask(region)) {
      const path = `"$masks/${maskSegments.length / 2}.png"`;
      maskSegments.push(`echo ${getMaskUrl(region).split(",")[1]}`, `| base64 -d > ${path} &&`);
      settings.push(`--set ${quoteWord(`${name}:`)}${path}=${value}`);
    } else if (kind === "flag" && value === 1 && !/[,:]/.test(name)) listed.push(target);
    else settings.push(`--set ${quoteWord(`${target}=${value}`)}`);
  }
  return [
    maskSegments.length && "masks=$(mktemp -d) &&",
    ...maskSegments,
    "forno generate",
    model.name !== "bundled" && `--model ${quoteWord(model.name)}`,
    listed.length && `--with ${quoteWord(listed.join(","))}`,
    ...settings,
    `--seed ${seed}`,
    truncation !== 1 && `--truncation ${truncation}`,
    ...Object.entries(model.options).map(([name, value]) => `--${name} ${quoteWord(value)}`),
    OUTPUT_OPTION,
  ].filter(Boolean);
}
