// The fields of a form. Each knows how to show itself and how to read what was entered.

import { chosenVhost, session } from "../session.js";
import { html } from "./dom.js";
import { visible } from "./format.js";
import { parsePairs, writePairs } from "./pairs.js";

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

/**
 * `chosen` is offered even if `options` lack it. A browser would otherwise pick the first in its place.
 * @param {string} name
 * @param {string} label
 * @param {string[]} options
 * @param {string} [chosen]
 */
export function select(name, label, options, chosen) {
  const values = new Set(chosen === undefined ? options : [...options, chosen]);
  const entries = [...values].map((value) => html("option", { value, selected: value === chosen }, visible(value)));
  return field(name, label, html("select", { required: true }, entries), undefined, (input) => input.value);
}

export const vhost = (options = session.vhosts) => select("vhost", "Vhost", options, chosenVhost());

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
  const control = html("textarea", { ...VERBATIM, rows: 3, placeholder: example }, writePairs(given).join("\n"));
  const hint = 'One name = value a line. 5 is a number, "5" is text.';
  return field(name, label, control, hint, (input) => parsePairs(input.value.split("\n")));
}
