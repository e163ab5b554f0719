// Numbers, sizes and times as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number = 0) => whole.format(number);
export const compact = (number = 0) => short.format(number);

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {import("../api.js").Item} item @param {string} counter @returns {number} */
export const rateOf = (item, counter) => item.message_stats?.[`${counter}_details`]?.rate ?? 0;

/** @param {number} rate */
export const perSecond = (rate) => `${compact(rate)}/s`;

export function bytes(size = 0) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return `${Number((size / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const minutes = Math.floor(milliseconds / 60_000);
  if (minutes < 1) return `${Math.max(0, Math.floor(milliseconds / 1000))} s`;
  if (minutes < 60) return `${minutes} min`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

/** @param {number} wall Milliseconds since 1970. */
export const clock = (wall) => new Date(wall).toTimeString().slice(0, 8);

/** @param {string} name */
export const exchangeName = (name) => name || "(default)";

/** @param {unknown} value */
export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));
