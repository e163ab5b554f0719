// The page's sections, in the order of its menu.

import { scenes } from "./flow/scenes.js";
import { flow } from "./flow/view.js";
import { permissions, users, vhosts } from "./views/access.js";
import { channels, connection, connections, consumers } from "./views/clients.js";
import { exchange, exchanges } from "./views/exchanges.js";
import { retained, sessions } from "./views/mqtt.js";
import { overview } from "./views/overview.js";
import { policies } from "./views/policies.js";
import { queue, queues } from "./views/queues.js";
import { shovels } from "./views/shovels.js";

/** @typedef {() => Promise<import("./ui/dom.js").Child>} View Asks the broker, and builds what is to be seen. */
/**
 * @typedef {object} Section
 * @property {string} title In lower case, also its address.
 * @property {string} group
 * @property {string} icon A path, 16 units square.
 * @property {(...names: string[]) => View} open Takes the rest of the address.
 * @property {string} [tag] The user tag that it needs.
 * @property {number} [rest] Milliseconds between loads, if not the usual.
 */

/** @type {Section[]} */
export const SECTIONS = [
  { title: "Overview", group: "", icon: "M1 9h3l2-6 4 10 2-4h3", open: overview },
  { title: "Flow", group: "", icon: "M1 8h3c4 0 3-5 7-5h4M4 8c4 0 3 5 7 5h4", open: flow, rest: 700 },
  { title: "Scenes", group: "", icon: "M4 2l10 6-10 6z", open: scenes, rest: 200 },
  {
    title: "Queues",
    group: "Messaging",
    icon: "M1 4h14v8H1zM8 4v8M11.5 4v8",
    open: (vhost, name) => (name ? queue(vhost, name) : queues),
  },
  {
    title: "Exchanges",
    group: "Messaging",
    icon: "M8 1l7 7-7 7-7-7z",
    open: (vhost, name) => (vhost ? exchange(vhost, name ?? "") : exchanges),
  },
  {
    title: "Connections",
    group: "Clients",
    icon: "M6 1v4M10 1v4M3 5h10v2a5 5 0 01-10 0zM8 12v3",
    open: (name) => (name ? connection(name) : connections),
  },
  { title: "Channels", group: "Clients", icon: "M2 4h12M2 8h12M2 12h12", open: () => channels },
  { title: "Consumers", group: "Clients", icon: "M8 1v9M5 7l3 3 3-3M2 10v4h12v-4", open: () => consumers },
  { title: "Sessions", group: "MQTT", icon: "M2 14h.1M2 9a5 5 0 015 5M2 4a10 10 0 0110 10", open: () => sessions },
  { title: "Retained", group: "MQTT", icon: "M4 2h8v12l-4-3-4 3z", open: () => retained, tag: "administrator" },
  { title: "Vhosts", group: "Settings", icon: "M8 2l7 4-7 4-7-4zM1 10l7 4 7-4", open: () => vhosts },
  {
    title: "Users",
    group: "Settings",
    icon: "M8 8a3 3 0 100-6 3 3 0 000 6M2 15c1-6 11-6 12 0",
    open: () => users,
    tag: "administrator",
  },
  {
    title: "Permissions",
    group: "Settings",
    icon: "M3 7h10v7H3zM5 7V5a3 3 0 016 0v2",
    open: () => permissions,
    tag: "administrator",
  },
  {
    title: "Policies",
    group: "Settings",
    icon: "M2 5h12M2 11h12M6 3v4M10 9v4",
    open: () => policies,
    tag: "policymaker",
  },
  { title: "Shovels", group: "Settings", icon: "M1 8h10M8 5l3 3-3 3M14 3v10", open: () => shovels, tag: "monitoring" },
];

/** @param {string} name */
export const sectionNamed = (name) => SECTIONS.find((section) => section.title.toLowerCase() === name);
