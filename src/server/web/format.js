/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString("en");

/** @param {number} value */
const rounded = (value) => (value < 100 ? value.toFixed(1) : count(value));

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => (whole > 0 ? `${rounded((100 * part) / whole)}%` : "–");

/** @param {number} tokensPerSecond */
export const speed = (tokensPerSecond) => (tokensPerSecond > 0 ? `${rounded(tokensPerSecond)} tokens/s` : "–");

/** @type {(amount: number, noun: string) => string} */
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const units = ["KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(value) / 10), units.length);
  return power >= 1 ? `${rounded(value / 1024 ** power)} ${units[power - 1]}` : `${count(value)} B`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${count(seconds * 1000)} ms`;
  return seconds < 90 ? `${count(seconds)} s` : `${count(seconds / 60)} min`;
}
