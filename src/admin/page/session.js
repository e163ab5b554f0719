// Who is signed in, and which vhost they are looking at.

import { get } from "./api.js";

const VHOST = "leveret-vhost";

export const session = {
  user: "",
  /** @type {string[]} */ tags: [],
  /** @type {string[]} */ vhosts: [],
};

export async function loadSession() {
  const [user, vhosts] = await Promise.all([get("whoami"), get("vhosts", { columns: "name" })]);
  session.user = user.name;
  session.tags = user.tags;
  session.vhosts = vhosts.map((/** @type {{name: string}} */ vhost) => vhost.name);
}

/**
 * An administrator has every other tag's rights.
 * @param {string} tag
 */
export const mayActAs = (tag) => session.tags.includes(tag) || session.tags.includes("administrator");

/** @param {string} name Empty for all. */
export const chooseVhost = (name) => sessionStorage.setItem(VHOST, name);

/** `undefined` stands for all. */
export const chosenVhost = () => session.vhosts.find((name) => name === sessionStorage.getItem(VHOST));

/** For what needs exactly one. */
export const oneVhost = () => chosenVhost() ?? session.vhosts[0] ?? "/";
