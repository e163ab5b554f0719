// The address after `#` names the view and holds its vhost, search, order and page, so it can be bookmarked.

import { queryText } from "./api.js";

export function route() {
  const [target, query] = location.hash.slice(2).split("?");
  const [section, ...names] = target.split("/");
  return { section: section || "overview", names, query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * A link keeps the picked vhost, unless `query` names another.
 * @param {string[]} names
 * @param {import("./api.js").Query} [query]
 */
export const address = (names, query = {}) =>
  `#/${names.map(encodeURIComponent).join("/")}${queryText({ vhost: route().query.vhost, ...query })}`;

/** Asks for the current view to be loaded again at once. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/**
 * Changes part of the query without adding to the history.
 * @param {import("./api.js").Query} changes
 */
export function amend(changes) {
  history.replaceState(null, "", location.hash.split("?")[0] + queryText({ ...route().query, ...changes }));
  refresh();
}
