// The fields of a form. Each knows how to show itself and how to read what was entered.

import { oneVhost, session } from "../session.js";
import { html } from "./dom.js";
import { plain } from "./format.js";

/** @typedef {{name: string, element: Element, read: () => any}} Field */
/** @typedef {import("./dom.js").Attributes & {hint?: string}} Options */

/**
 * @param {string} name
 * @param {string} label
 * @param {Element} control
 * @param {string | undefined} hint
 * @param {(control: HTMLInputElement) => unknown} read
 * @returns {Field}
 */
function field(name, label, control, hint, read) {
  if (hint) control.setAttribute("aria-describedby", `hint-${name}`);
  const parts = [
    html("label", { for: `field-${name}` }, label),
    control,
    hint && html("small", { id: `hint-${name}` }, hint),
  ];
  control.id = `field-${name}`;
  return { name, element: html("div.field", {}, parts), read: () => read(/** @type {HTMLInputElement} */ (control)) };
}

const VERBATIM = { spellcheck: "false", autocapitalize: "off", autocomplete: "off" };

/** @param {string} name @param {string} label @param {Options} [options] */
export const text = (name, label, { hint, ...attributes } = {}) =>
  field(name, label, html("input", { ...VERBATIM, ...attributes }), hint, (input) => input.value);

/**
 * Reads as `undefined` if left empty.
 * @param {string} name
 * @param {string} label
 * @param {Options} [options]
 */
export const number = (name, label, { hint, ...attributes } = {}) =>
  field(name, label, html("input", { type: "number", ...attributes }), hint, (input) =>
    input.value ? input.valueAsNumber : undefined,
  );

/** @param {string} name @param {string} label @param {boolean} checked @param {string} [hint] */
export const checkbox = (name, label, checked, hint) =>
  field(name, label, html("input", { type: "checkbox", checked }), hint, (input) => input.checked);

/** @param {string} name @param {string} label @param {string[]} options @param {string} [chosen] */
export function select(name, label, options, chosen) {
  const entries = options.map((value) => html("option", { value, selected: value === chosen }, value));
  return field(name, label, html("select", { required: true }, entries), undefined, (input) => input.value);
}

export const vhost = (chosen = oneVhost()) => select("vhost", "Vhost", session.vhosts, chosen);

/** @param {string} name @param {string} label */
export const body = (name, label) =>
  field(name, label, html("textarea", { ...VERBATIM, rows: 5 }), undefined, (input) => input.value);

/** @param {string} name @param {string} label */
export const file = (name, label) =>
  field(name, label, html("input", { type: "file", required: true }), undefined, (input) => input.files?.[0]);

/**
 * A field table, written as lines.
 * @param {string} name
 * @param {string} label
 * @param {string} example
 * @param {object} [given]
 */
export function table(name, label, example, given = {}) {
  const lines = Object.entries(given).map(([key, value]) => `${key} = ${written(value)}`);
  const control = html("textarea", { ...VERBATIM, rows: 3, placeholder: example }, lines.join("\n"));
  const hint = 'One name = value a line. 5 is a number, "5" is text.';
  return field(name, label, control, hint, (input) => parseTable(input.value.split("\n")));
}

/** @param {unknown} value */
const written = (value) => (parseValue(plain(value)) === value ? value : JSON.stringify(value));

/** @param {string} source */
function parseValue(source) {
  try {
    return JSON.parse(source);
  } catch {
    return source;
  }
}

/** @param {string[]} entries Each is `name = value`, or blank. */
export function parseTable(entries) {
  const parsed = entries
    .filter((entry) => entry.trim())
    .map((entry) => {
      const equals = entry.indexOf("=");
      if (equals < 1) throw new Error(`“${entry.trim()}” is not of the form name = value.`);
      return [entry.slice(0, equals).trim(), parseValue(entry.slice(equals + 1).trim())];
    });
  return Object.fromEntries(parsed);
}
