// Arguments, headers and policy definitions as `name = value`. What is written can be read back unchanged.

import { checkNumbers, parseJson } from "../json.js";
import { visible } from "./format.js";

/** @param {string} source JSON, or else text. */
function parseValue(source) {
  try {
    return parseJson(source);
  } catch {
    return source;
  }
}

/**
 * Text gets quotes where it could be taken for something else, as `"5"` could.
 * @param {unknown} value
 */
export function writeValue(value) {
  const isPlainText = typeof value === "string" && value && value === visible(value) && parseValue(value) === value;
  return isPlainText ? value : JSON.stringify(value);
}

/** @param {object} table */
export const writePairs = (table) => Object.entries(table).map(([name, value]) => `${name} = ${writeValue(value)}`);

/** @param {string[]} entries Each is `name = value`, or blank. */
export function parsePairs(entries) {
  const table = new Map();
  for (const entry of entries.map((each) => each.trim()).filter(Boolean)) {
    const equals = entry.indexOf("=");
    if (equals < 1) throw new Error(`“${entry}” is not of the form name = value.`);
    const [name, value] = [entry.slice(0, equals).trim(), parseValue(entry.slice(equals + 1).trim())];
    if (table.has(name)) throw new Error(`“${name}” is given twice.`);
    checkNumbers(value);
    table.set(name, value);
  }
  return Object.fromEntries(table);
}
