// Policies: settings for every queue or exchange whose name matches a pattern.

import { askToChange, askToCreate, askToRemove } from "../actions/changes.js";
import { path } from "../api.js";
import { chosenVhost, mayActAs, session, vhostsAllowing } from "../session.js";
import * as field from "../ui/fields.js";
import { fullName } from "../ui/format.js";
import { actionColumn, countColumn, listCard, listing, vhostColumn } from "../ui/table.js";
import { button, card, code, empty, heading, pairs } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const SUBJECTS = ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];
const WARNING = "It applies at once: a lower max-length drops or dead-letters the excess.";

/** @param {Item} policy */
const pathOf = ({ vhost, name }) => path("policies", vhost, name);

const editableVhosts = () => (mayActAs("administrator") ? session.vhosts : vhostsAllowing());

/** @param {string | undefined} vhost `undefined` stands for any. */
const mayEditIn = (vhost) => editableVhosts().some((each) => vhost === undefined || each === vhost);

/** @param {Item} policy */
const settings = (policy) => [
  field.text("pattern", "Pattern", { value: policy.pattern, placeholder: "^orders\\.", required: !policy.name }),
  field.select("apply-to", "Applies to", SUBJECTS, policy["apply-to"]),
  field.number("priority", "Priority", {
    value: policy.priority ?? 0,
    hint: "Of those that match, the highest applies.",
  }),
  field.table("definition", "Definition", "max-length = 10000\ndead-letter-exchange = failed", policy.definition),
];

const add = () =>
  askToCreate({
    kind: "policy",
    text: WARNING,
    fields: [field.text("name", "Name", { required: true }), field.vhost(editableVhosts()), ...settings({})],
    verb: "Save",
    target: pathOf,
  });

/** @param {Item} policy */
const change = (policy) =>
  askToChange({
    what: fullName("policy", policy),
    original: policy,
    text: WARNING,
    fields: settings(policy),
    target: () => pathOf(policy),
  });

/** @param {Item} policy */
const remove = (policy) =>
  askToRemove({
    what: fullName("policy", policy),
    text: "The queues and exchanges that it matches lose its settings, and take those of the next policy that matches.",
    target: () => pathOf(policy),
  });

/** @returns {import("../ui/table.js").Column[]} */
const columns = () => [
  { title: "Name", field: "name" },
  ...vhostColumn(),
  { title: "Pattern", field: "pattern", cell: (policy) => code(policy.pattern) },
  { title: "Applies to", field: "apply-to" },
  { title: "Definition", cell: (policy) => pairs(policy.definition) },
  countColumn("Priority", "priority"),
];

/** @param {Item} policy */
const rowActions = (policy) =>
  mayEditIn(policy.vhost) && [
    button("Change", () => change(policy), "quiet"),
    button("Delete", () => remove(policy), "quiet"),
  ];

export const policies = async () => [
  heading(
    "Policies",
    "Settings for every name that matches a pattern.",
    mayEditIn(chosenVhost()) && button("New policy", add, "primary"),
  ),
  await listCard({
    target: path("policies", chosenVhost()),
    noun: "policies",
    searchIn: ["name", "pattern"],
    columns: [...columns(), actionColumn(rowActions)],
    none: empty(
      "No policies",
      "A policy sets length limits, expiry or dead-lettering without a change to any application.",
    ),
  }),
  card(
    "Operator policies",
    await listing({
      target: path("operator-policies", chosenVhost()),
      noun: "operator policies",
      searchIn: ["name", "pattern"],
      prefix: "operator-",
      columns: columns(),
      none: empty("None", "An operator policy caps what policies and arguments may set. Use leveret ctl to add one."),
    }),
  ),
];
