// Who is signed in, what they may do, and which vhost they are looking at.

import { get } from "./api.js";
import { route } from "./route.js";

/** @typedef {import("./api.js").Item} Item */
/** @typedef {"configure" | "write" | "read"} Right */

export const session = {
  user: "",
  /** @type {string[]} */ tags: [],
  /** @type {string[]} */ vhosts: [],
  /** @type {Item[]} For each vhost in which the user has permissions, whether each allows any name at all. */
  rights: [],
};

export async function loadSession() {
  const [user, vhosts, rights] = await Promise.all([get("whoami"), get("vhosts", { columns: "name" }), get("rights")]);
  const names = vhosts.map((/** @type {Item} */ vhost) => vhost.name);
  Object.assign(session, { user: user.name, tags: user.tags, vhosts: names, rights });
}

/**
 * An administrator has every other tag's rights.
 * @param {string} tag
 */
export const mayActAs = (tag) => session.tags.includes(tag) || session.tags.includes("administrator");

/** @param {Right} [right] Without one, any permissions will do. @returns {string[]} */
export const vhostsAllowing = (right) =>
  session.rights.filter((each) => !right || each[right]).map(({ vhost }) => vhost);

/**
 * Whether the user has a right to any name in the picked vhost, or with none picked in any vhost.
 * @param {Right} right
 */
export const mayUse = (right) => vhostsAllowing(right).some((vhost) => vhost === (chosenVhost() ?? vhost));

/**
 * The user's rights to one queue or exchange. The broker matches the patterns, since JavaScript reads some differently.
 * @param {string} vhost
 * @param {string} name
 * @returns {Promise<Item>}
 */
export async function rightsTo(vhost, name) {
  const all = await get("rights", { name: name || "amq.default" });
  return all.find((/** @type {Item} */ each) => each.vhost === vhost) ?? {};
}

/** @returns {string | undefined} `undefined` stands for all. */
export const chosenVhost = () => route().query.vhost || undefined;

/** For what needs exactly one. */
export const oneVhost = () => chosenVhost() ?? session.vhosts[0] ?? "/";
