// Policies: settings for every queue or exchange whose name matches a pattern.

import { path, send } from "../api.js";
import { chosenVhost } from "../session.js";
import { ask, askToRemove } from "../ui/dialog.js";
import * as field from "../ui/fields.js";
import { actionColumn, countColumn, listCard, vhostColumn } from "../ui/table.js";
import { button, code, empty, heading, pairs } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const SUBJECTS = ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];

/** @param {Item} policy */
const edit = (policy) =>
  ask({
    title: policy.name ? `Change policy ${policy.name}` : "New policy",
    text: "It applies at once: a lower max-length drops or dead-letters the excess.",
    fields: [
      field.text("name", "Name", { value: policy.name, required: true }),
      field.vhost(policy.vhost),
      field.text("pattern", "Pattern", { value: policy.pattern, placeholder: "^orders\\.", required: true }),
      field.select("apply-to", "Applies to", SUBJECTS, policy["apply-to"]),
      field.number("priority", "Priority", {
        value: policy.priority ?? 0,
        hint: "Of those that match, the highest applies.",
      }),
      field.table("definition", "Definition", "max-length = 10000\ndead-letter-exchange = failed", policy.definition),
    ],
    verb: "Save",
    async submit({ vhost, name, ...settings }) {
      await send("PUT", path("policies", vhost, name), settings);
      return `Saved policy ${name}.`;
    },
  });

/** @param {Item} policy */
const remove = ({ vhost, name }) =>
  askToRemove({
    what: `policy ${name}`,
    text: "The queues and exchanges that it matches lose its settings.",
    target: () => path("policies", vhost, name),
  });

export const policies = async () => [
  heading(
    "Policies",
    "Settings for every name that matches a pattern.",
    button("New policy", () => edit({}), "primary"),
  ),
  await listCard({
    target: path("policies", chosenVhost()),
    search: "Search policies",
    columns: [
      { title: "Name", field: "name" },
      ...vhostColumn(),
      { title: "Pattern", field: "pattern", cell: (policy) => code(policy.pattern) },
      { title: "Applies to", field: "apply-to", kind: "minor" },
      { title: "Definition", kind: "minor", cell: (policy) => pairs(policy.definition) },
      countColumn("Priority", "priority", "minor"),
      actionColumn((policy) => [
        button("Change", () => edit(policy), "quiet"),
        button("Delete", () => remove(policy), "quiet"),
      ]),
    ],
    none: empty(
      "No policies",
      "A policy sets length limits, expiry or dead-lettering without a change to any application.",
    ),
  }),
];
