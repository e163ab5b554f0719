// Export and import of definitions. The file passes through as text, so that the broker gets exactly what it holds.

import { path, request } from "../api.js";
import { chosenVhost } from "../session.js";
import { ask } from "../ui/dialog.js";
import { html } from "../ui/dom.js";
import { download } from "../ui/download.js";
import * as field from "../ui/fields.js";
import { count, reasonOf, visible } from "../ui/format.js";
import { notice } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const BROKER_SECTIONS = ["users", "vhosts", "permissions", "topic_permissions", "global_parameters"];
const VHOST_SECTIONS = ["policies", "parameters", "queues", "exchanges", "bindings"];

/** @param {string | undefined} vhost */
const scope = (vhost) => (vhost ? `vhost ${visible(vhost)}` : "the whole broker");

export function exportDefinitions() {
  const vhost = chosenVhost();
  ask({
    title: `Export the definitions of ${scope(vhost)}`,
    text: vhost
      ? "Its queues, exchanges, bindings, policies and shovels, without messages."
      : "Everything but messages. The file holds password hashes, so keep it private.",
    verb: "Export",
    async submit(_, { signal }) {
      download("definitions.json", (await request("GET", path("definitions", vhost), { signal })).text);
      return "Exported definitions.json.";
    },
  });
}

/**
 * The sections of a definitions file that hold anything.
 * @param {string} text
 * @returns {[name: string, entries: Item[]][]}
 */
function sectionsOf(text) {
  try {
    const file = JSON.parse(text);
    const names = [...BROKER_SECTIONS, ...VHOST_SECTIONS].filter(
      (name) => Array.isArray(file?.[name]) && file[name].length,
    );
    return names.map((name) => [name, file[name]]);
  } catch (error) {
    throw new Error(`The file is not valid JSON: ${reasonOf(error)}`, { cause: error });
  }
}

/** @param {[string, Item[]][]} sections @param {string | undefined} vhost Where they are to go. */
function checkScope(sections, vhost) {
  if (!sections.length) throw new Error("The file holds no definitions: no queues, exchanges, users or the like.");
  const named = new Set(sections.flatMap(([, entries]) => entries.flatMap((entry) => entry?.vhost ?? [])));
  const hasBrokerSections = sections.some(([name]) => BROKER_SECTIONS.includes(name));
  if (vhost && (hasBrokerSections || named.size > 1)) {
    throw new Error("The file defines a whole broker. Pick All vhosts in the menu, and import it there.");
  }
  if (!vhost && !hasBrokerSections && !named.size) {
    throw new Error("The file defines one vhost, and does not name it. Pick a vhost in the menu, and import it there.");
  }
  return [...named];
}

export function importDefinitions() {
  const vhost = chosenVhost();
  ask({
    title: `Import definitions into ${scope(vhost)}`,
    text: "From Leveret or RabbitMQ. Nothing is deleted, and existing queues and exchanges stay as they are. Users, permissions, policies and shovels of the same name are replaced.",
    fields: [field.file("file", "Definitions file")],
    verb: "Import",
    async submit({ file }, { change, caution }) {
      const body = await file.text();
      const sections = sectionsOf(body);
      const [origin = vhost] = checkScope(sections, vhost);
      if (vhost && origin !== vhost)
        caution(`The file is for vhost ${visible(origin)}, but would go into ${scope(vhost)}.`);
      const { warnings } = (await change("POST", path("definitions", vhost), { body })).value;
      const counts = sections.map(([name, entries]) => `${name.replace("_", " ")}: ${count(entries.length)}`);
      if (!warnings?.length) return `Imported ${file.name} into ${scope(vhost)} (${counts.join(", ")}).`;
      const items = warnings.map((/** @type {string} */ warning) => html("li", {}, warning));
      return notice("warn", `Imported ${file.name}, with warnings.`, html("ul", {}, items));
    },
  });
}
