// Number and name formatting.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const toMap = (object) => new Map(Object.entries(object ?? {}));
export const formatName = (name) => name.replaceAll("_", " ");
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatNumber = (value) => String(Number(value.toPrecision(Math.abs(value) < 1000 ? 3 : 6)));
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Rounds `value` to about a thousandth of the range from `low` to `high`. */
export const formatInRange = (value, low, high) =>
  String(Number(value.toFixed(clamp(Math.ceil(2.5 - Math.log10(high - low || 1)), 0, 20))));

export function formatLabel({ kind }, value) {
  if (value == null) return "unknown";
  return (kind === "flag" && ["no", "yes"][value]) || formatNumber(value);
}
