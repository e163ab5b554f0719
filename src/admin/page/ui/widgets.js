// The small parts that views are made of.

import { address } from "../route.js";
import { html } from "./dom.js";
import { exchangeName, visible } from "./format.js";
import { writeValue } from "./pairs.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("../api.js").Item} Item */

const TYPING_PAUSE_MILLISECONDS = 150;

export const brand = () => html("div.brand", {}, html("img", { src: "page/icon.svg", alt: "" }), "Leveret");

/** @param {string} title @param {Child} subtitle @param {Child[]} actions */
export const heading = (title, subtitle, ...actions) =>
  html(
    "header.heading",
    {},
    html("div", {}, html("h1", {}, visible(title)), html("p", {}, subtitle)),
    html("div.actions", {}, actions),
  );

/** @param {string} title @param {Child} content @param {Child[]} actions */
export const card = (title, content, ...actions) =>
  html(
    "section.card",
    { "aria-label": title },
    html("header", {}, html("h2", {}, title), html("div.actions", {}, actions)),
    content,
  );

/** @param {string} label @param {() => unknown} onclick @param {"" | "primary" | "danger" | "quiet"} [kind] */
export const button = (label, onclick, kind = "") => html(`button.${kind}`, { type: "button", onclick }, label);

/** @param {string} text @param {string[]} names @param {import("../api.js").Query} [query] */
export const link = (text, names, query) => html("a", { href: address(names, query) }, visible(text));

/** @param {string} vhost @param {string} name */
export const queueLink = (vhost, name) => link(name, ["queues", vhost, name]);

/** @param {string} vhost @param {string} name */
export const exchangeLink = (vhost, name) => link(exchangeName(name), ["exchanges", vhost, name]);

/** @param {string} text */
export const code = (text) => html("code", {}, visible(text));

/** @param {string} text */
export const badge = (text) => html("span.badge", {}, text);

/**
 * A badge for each of these flags that is set.
 * @param {Item} item
 * @param {string[]} names
 */
export const flags = (item, ...names) => names.map((name) => item[name] && badge(name.replace("_", "-")));

/**
 * A table of arguments or headers.
 * @param {Item} [table]
 */
export const pairs = (table = {}) =>
  Object.entries(table).map(([name, value]) => html("code.badge", {}, `${visible(name)} = ${writeValue(value)}`));

/** @param {string} [name] */
export const state = (name = "running") => html(`span.state.${name === "running" ? "good" : "warn"}`, {}, name);

/** @param {string} title @param {string} advice @param {Child} [action] */
export const empty = (title, advice, action) =>
  html("div.empty", {}, html("h2", {}, title), html("p", {}, advice), action);

/** @param {"bad" | "warn"} kind @param {string} title @param {Child} [advice] */
export const notice = (kind, title, advice) =>
  html(`div.notice.${kind}`, { role: "alert" }, html("strong", {}, title), advice && [" ", advice]);

/** @param {[label: string, value: string, tone?: string][]} figures */
export const tiles = (figures) =>
  html(
    "dl.tiles",
    {},
    figures.map(([label, value, tone]) => html("div", { class: tone }, html("dt", {}, label), html("dd", {}, value))),
  );

/**
 * Leaves out what has no value.
 * @param {Record<string, Child>} entries
 */
export const facts = (entries) =>
  html(
    "dl.facts",
    {},
    Object.entries(entries).map(
      ([label, value]) => [value].flat(2).some(Boolean) && [html("dt", {}, label), html("dd", {}, value)],
    ),
  );

/**
 * @param {string} label
 * @param {[string, string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export const choice = (label, options, chosen, choose) =>
  html(
    "select",
    { "aria-label": label, onchange: (event) => choose(event.target.value) },
    options.map(([value, text]) => html("option", { value, selected: value === chosen, "data-key": value }, text)),
  );

/** @param {string} label @param {string | undefined} value @param {(text: string) => void} search */
export function searchBox(label, value, search) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    const text = target.value;
    setTimeout(() => target.isConnected && target.value === text && search(text), TYPING_PAUSE_MILLISECONDS);
  };
  return html("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
    value,
    oninput,
  });
}
