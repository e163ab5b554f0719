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

/**
 * Marks what a browser would hide in a name: spaces at its ends or in a row, and characters with no shape.
 * @param {string} [name]
 */
export const visible = (name = "") =>
  name
    .replace(/^ +| +$| {2,}/g, (spaces) => "␣".repeat(spaces.length))
    .replace(/(?! )[\s\p{Cc}\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069]/gu, (hidden) => {
      return `\\u${hidden.charCodeAt(0).toString(16).padStart(4, "0")}`;
    });

/** @param {string} name */
export const exchangeName = (name) => visible(name) || "(default)";

/**
 * Such as `queue orders in vhost shop`.
 * @param {string} kind
 * @param {{name?: string, vhost?: string}} object
 */
export const fullName = (kind, { name = "", vhost }) =>
  `${kind} ${exchangeName(name)}${vhost === undefined ? "" : ` in vhost ${visible(vhost)}`}`;

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));
