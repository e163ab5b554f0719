// JSON in which a 64-bit integer keeps every digit. A JavaScript number holds only about 16.

const INTEGER = /^-?\d+$/;
const json = /** @type {JSON & {rawJSON?: (text: string) => unknown}} */ (JSON);

/** An integer that a number would round. It counts as that number, but is written with its own digits. */
class LargeInteger {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }

  valueOf() {
    return Number(this.digits);
  }

  toJSON() {
    return json.rawJSON?.(this.digits);
  }
}

/** @param {string} text @returns {any} */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, /** @type {{source?: string} | undefined} */ context = undefined) => {
    if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    return INTEGER.test(context?.source ?? "") ? new LargeInteger(String(context?.source)) : value;
  });

/**
 * Throws if `value` holds a number that would not reach the broker as it was typed.
 * @param {unknown} value
 */
export function checkNumbers(value) {
  const isRounded =
    value instanceof LargeInteger
      ? BigInt.asIntN(64, BigInt(value.digits)) !== BigInt(value.digits)
      : typeof value === "number" && Math.abs(value) > (json.rawJSON ? Number.MAX_VALUE : Number.MAX_SAFE_INTEGER);
  if (isRounded) throw new Error("A number is too large to be sent exactly. Put it in quotes to send it as text.");
  if (value && typeof value === "object") Object.values(value).forEach(checkNumbers);
}
