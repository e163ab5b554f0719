// Lists. The broker searches, sorts and pages them, so a reply is one page long however many objects there are.

import { get, hasStatus } from "../api.js";
import { amend, route } from "../route.js";
import { chosenVhost, session } from "../session.js";
import { html } from "./dom.js";
import { count, perSecond, rateOf, visible } from "./format.js";
import { button, empty, searchBox } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("../api.js").Item} Item */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [field] What it shows, and sorts by.
 * @property {(item: Item) => Child} [cell] How it shows that, if not as it is.
 * @property {string} [kind] Its classes. A `number` is set to the right, and a `long` one wraps.
 */
/** @typedef {{items: Item[], page: number, page_count: number, filtered_count: number, total_count: number}} Page */

const PAGE_SIZE = 50;
/** A list inside a card gets its search box once it is longer than this. */
const SHORT_LIST = 10;
/** On a narrow screen, a table with more columns than this shows each row as a block of labelled values. */
const FEW_COLUMNS = 3;

/** @param {string} title @param {string} field @returns {Column} */
export const countColumn = (title, field) => ({
  title,
  field,
  kind: "number",
  cell: (item) => dimIfZero(item[field], count(item[field])),
});

/** @param {string} title @param {string} counter @returns {Column} */
export const rateColumn = (title, counter) => ({
  title,
  field: `message_stats.${counter}_details.rate`,
  kind: "number",
  cell: (item) => dimIfZero(rateOf(item, counter), perSecond(rateOf(item, counter))),
});

/** @param {(item: Item) => Child} cell @returns {Column} */
export const actionColumn = (cell) => ({ title: "", kind: "row-actions", cell });

/**
 * Only where rows can differ in it.
 * @returns {Column[]}
 */
export const vhostColumn = (field = "vhost") =>
  session.vhosts.length > 1 && !chosenVhost() ? [{ title: "Vhost", field }] : [];

/** @param {number} number @param {string} text */
const dimIfZero = (number, text) => html(number ? "span" : "span.dim", {}, text);

/** @param {Item} item @param {string} field */
const valueAt = (item, field) => field.split(".").reduce((inner, name) => inner?.[name], /** @type {any} */ (item));

/**
 * Gives the first page if the list has shrunk past the one asked for.
 * @param {string} target
 * @param {Item} query
 * @returns {Promise<Page>}
 */
export async function loadPage(target, query) {
  const page = Number(query.page) || 1;
  return get(target, { ...query, page }).catch((error) => {
    if (page === 1 || !hasStatus(error, 400)) throw error;
    return loadPage(target, { ...query, page: 1 });
  });
}

/** @param {Page} page @param {(page: number) => void} turnTo */
export function pager({ page, page_count: last }, turnTo) {
  /** @param {string} label @param {number} to */
  const step = (label, to) =>
    html("button", { type: "button", disabled: to < 1 || to > last, onclick: () => turnTo(to) }, label);
  return (
    last > 1 && html("div.actions", {}, step("Previous", page - 1), `${page} of ${count(last)}`, step("Next", page + 1))
  );
}

/** @param {Column[]} columns @param {Item[]} items @param {(column: Column) => Child} [header] */
export function table(columns, items, header = ({ title, kind }) => html("th", { class: kind }, title)) {
  /** @param {Item} item */
  function row(item) {
    const cells = columns.map(({ title, field = "", cell, kind }) =>
      html("td", { class: kind, "data-label": title }, cell ? cell(item) : visible(`${valueAt(item, field) ?? ""}`)),
    );
    // When rows shift, the focus must not pass to another object.
    return html("tr", { "data-key": `${cells[0].textContent} ${cells[1].textContent}` }, cells);
  }
  const body = html("tbody", {}, items.map(row));
  const head = html("thead", {}, html("tr", {}, columns.map(header)));
  return html("div.scroll", {}, html(columns.length > FEW_COLUMNS ? "table.wide" : "table", {}, head, body));
}

/**
 * @param {Column} column
 * @param {Record<string, string>} order
 * @param {(changes: Item) => void} change
 */
function sortingHeader({ title, field, kind }, { sort, reverse }, change) {
  const isSorted = field !== undefined && field === sort;
  // Of numbers, the largest are wanted first.
  const sortBy = () => change({ sort: field, reverse: isSorted ? !reverse : kind === "number", page: "" });
  const order = isSorted && (reverse ? "descending" : "ascending");
  return html("th", { class: kind, "aria-sort": order }, field ? button(title, sortBy) : title);
}

/**
 * @typedef {object} List
 * @property {string} target
 * @property {string} noun What it lists, in the plural.
 * @property {Column[]} columns
 * @property {Child} none What to show if there is nothing.
 * @property {string[]} [searchIn] The fields to search, if not the name.
 * @property {string[]} [fields] If given, only these and the columns' fields are asked for.
 * @property {string} [prefix] Of its keys in the address, to tell apart the lists of one view.
 */

/**
 * Its search, order and page are in the address.
 * @param {List} list
 */
export async function listing({ target, noun, columns, none, searchIn, fields, prefix = "" }, isWholeView = false) {
  const [name, page, sort, reverse] = ["name", "page", "sort", "reverse"].map((key) => route().query[prefix + key]);
  const change = (/** @type {Item} */ changes) =>
    amend(Object.fromEntries(Object.entries(changes).map(([key, value]) => [prefix + key, value])));
  const wanted = fields && new Set([...fields, ...columns.flatMap((column) => column.field ?? [])]);
  const found = await loadPage(target, {
    name,
    search_in: name && searchIn?.join(),
    page,
    page_size: PAGE_SIZE,
    sort,
    sort_reverse: reverse,
    columns: wanted && [...wanted].join(),
  });
  if (!found.items.length && !name) return none;
  const isShort = !isWholeView && !name && found.total_count <= SHORT_LIST;
  const search = searchBox(`Search ${noun}`, name, (text) => change({ name: text, page: "" }));
  const pages = pager(found, (to) => change({ page: to }));
  return [
    !isShort && html("div.toolbar", {}, search),
    found.items.length
      ? table(columns, found.items, (column) => sortingHeader(column, { sort, reverse }, change))
      : empty("No match", `None of the ${noun} matches “${name}”.`),
    !isShort && html("footer.toolbar", {}, `${count(found.filtered_count)} ${name ? "found" : "in all"}`, pages),
  ];
}

/** @param {List} list The main one of its view. */
export const listCard = async (list) => html("section.card", {}, await listing(list, true));
