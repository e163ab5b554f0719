// Lists. The broker searches, sorts and pages them, so a reply is one page long however many objects there are.

import { get, hasStatus } from "../api.js";
import { amend, route } from "../route.js";
import { chosenVhost, session } from "../session.js";
import { html } from "./dom.js";
import { count, perSecond, rateOf } from "./format.js";
import { button, empty, searchBox } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("../api.js").Item} Item */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [field] What it shows, and sorts by.
 * @property {(item: Item) => Child} [cell] How it shows that, if not as it is.
 * @property {string} [kind] Its classes. A `minor` one is left out on a narrow screen; a `long` one wraps.
 */
/** @typedef {{items: Item[], page: number, page_count: number, filtered_count: number}} Page */

const PAGE_SIZE = 50;

/** @param {string} title @param {string} field @returns {Column} */
export const countColumn = (title, field, kind = "") => ({
  title,
  field,
  kind: `number ${kind}`,
  cell: (item) => dimIfZero(item[field], count(item[field])),
});

/** @param {string} title @param {string} counter @returns {Column} */
export const rateColumn = (title, counter) => ({
  title,
  field: `message_stats.${counter}_details.rate`,
  kind: "number minor",
  cell: (item) => dimIfZero(rateOf(item, counter), perSecond(rateOf(item, counter))),
});

/** @param {(item: Item) => Child} cell @returns {Column} */
export const actionColumn = (cell) => ({ title: "", kind: "row-actions", cell });

/**
 * Only where rows can differ in it.
 * @returns {Column[]}
 */
export const vhostColumn = (field = "vhost") =>
  session.vhosts.length > 1 && !chosenVhost() ? [{ title: "Vhost", field, kind: "minor" }] : [];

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

/** @param {Page} page */
export function pager({ page, page_count: last }) {
  /** @param {string} label @param {number} to */
  const step = (label, to) =>
    html("button", { type: "button", disabled: to < 1 || to > last, onclick: () => amend({ page: to }) }, label);
  return (
    last > 1 && html("div.actions", {}, step("Previous", page - 1), `${page} of ${count(last)}`, step("Next", page + 1))
  );
}

/** @param {Column[]} columns @param {Item[]} items @param {(column: Column) => Child} [header] */
export function table(columns, items, header = ({ title, kind }) => html("th", { class: kind }, title)) {
  /** @param {Item} item */
  function row(item) {
    const cells = columns.map(({ field = "", cell, kind }) =>
      html("td", { class: kind }, cell ? cell(item) : valueAt(item, field)),
    );
    // When rows shift, the focus must not pass to another object.
    return html("tr", { "data-key": `${cells[0].textContent} ${cells[1].textContent}` }, cells);
  }
  const body = html("tbody", {}, items.map(row));
  return html("div.scroll", {}, html("table", {}, html("thead", {}, html("tr", {}, columns.map(header))), body));
}

/** @param {Column} column @param {string | undefined} sort @param {boolean} isReversed */
function sortingHeader({ title, field, kind }, sort, isReversed) {
  const isSorted = field !== undefined && field === sort;
  // Of numbers, the largest are wanted first.
  const reverse = isSorted ? !isReversed : kind?.includes("number");
  const order = isSorted && (isReversed ? "descending" : "ascending");
  const sortBy = () => amend({ sort: field, reverse, page: "" });
  return html("th", { class: kind, "aria-sort": order }, field ? button(title, sortBy) : title);
}

/**
 * A view has at most one, whose search, order and page are in the address.
 * @param {object} list
 * @param {string} list.target
 * @param {Column[]} list.columns
 * @param {Child} list.none What to show if there is nothing.
 * @param {string} [list.search] The label of a box that searches names.
 * @param {string[]} [list.fields] If given, only these and the columns' fields are asked for.
 */
export async function listing({ target, columns, none, search, fields }) {
  const { name, page, reverse, sort } = route().query;
  const wanted = fields && new Set([...fields, ...columns.flatMap((column) => column.field ?? [])]);
  const query = {
    name,
    page,
    page_size: PAGE_SIZE,
    sort,
    sort_reverse: reverse,
    columns: wanted && [...wanted].join(),
  };
  const found = await loadPage(target, query);
  if (!found.items.length && !name) return none;
  return [
    search &&
      html(
        "div.toolbar",
        {},
        searchBox(search, name, (text) => amend({ name: text, page: "" })),
      ),
    found.items.length
      ? table(columns, found.items, (column) => sortingHeader(column, sort, Boolean(reverse)))
      : empty("No match", `No name contains “${name}”.`),
    html("footer.toolbar", {}, `${count(found.filtered_count)} ${name ? "found" : "in all"}`, pager(found)),
  ];
}

/**
 * A list that is the whole of its view.
 * @param {Parameters<typeof listing>[0]} list
 */
export const listCard = async (list) => html("section.card", {}, await listing(list));
