// Vhosts, users, and what each user may do in each vhost.

import { path, send } from "../api.js";
import { chosenVhost, mayActAs } from "../session.js";
import { ask, askToRemove } from "../ui/dialog.js";
import * as field from "../ui/fields.js";
import { actionColumn, countColumn, listCard } from "../ui/table.js";
import { badge, button, code, empty, heading } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const RIGHTS = {
  configure: "Names of the queues and exchanges that the user may declare and delete.",
  write: "Names of the exchanges that the user may publish to.",
  read: "Names of the queues that the user may consume from.",
};

/** @param {string} word */
const capitalised = (word) => word[0].toUpperCase() + word.slice(1);

const addVhost = () =>
  ask({
    title: "New vhost",
    fields: [field.text("name", "Name", { required: true }), field.text("description", "Description")],
    verb: "Add",
    async submit({ name, description }) {
      await send("PUT", path("vhosts", name), { description });
      return `Added vhost ${name}.`;
    },
  });

/** @param {Item} vhost */
const deleteVhost = ({ name }) =>
  askToRemove({
    what: `vhost ${name}`,
    text: "All its queues, messages, exchanges and policies will be gone for good, and its connections closed.",
    target: () => path("vhosts", name),
  });

export const vhosts = async () => [
  heading(
    "Vhosts",
    "Separate sets of queues and exchanges within one broker.",
    mayActAs("administrator") && button("New vhost", addVhost, "primary"),
  ),
  await listCard({
    target: "vhosts",
    search: "Search vhosts",
    columns: [
      { title: "Name", field: "name" },
      { title: "Description", field: "description", kind: "minor" },
      countColumn("Messages", "messages"),
      actionColumn((vhost) => mayActAs("administrator") && button("Delete", () => deleteVhost(vhost), "quiet")),
    ],
    none: empty("No vhosts", "You have no permissions in any vhost. An administrator can grant them."),
  }),
];

/** @param {Item} [user] */
const editUser = (user) =>
  ask({
    title: user ? `Change user ${user.name}` : "New user",
    fields: [
      field.text("name", "Name", { value: user?.name, required: true, readonly: Boolean(user) }),
      field.text("password", "Password", {
        type: "password",
        autocomplete: "new-password",
        required: !user,
        hint: user && "Leave it empty to keep the present one.",
      }),
      field.text("tags", "Tags", {
        value: user?.tags.join(", "),
        hint: "To use this page: management, policymaker, monitoring or administrator. An application needs none.",
      }),
    ],
    verb: "Save",
    async submit({ name, password, tags }) {
      const kept = { password_hash: user?.password_hash, hashing_algorithm: user?.hashing_algorithm };
      await send("PUT", path("users", name), {
        tags: tags.match(/[^\s,]+/g) ?? [],
        ...(password ? { password } : kept),
      });
      return `Saved user ${name}.`;
    },
  });

/** @param {Item} user */
const deleteUser = ({ name }) =>
  askToRemove({
    what: `user ${name}`,
    text: "Their permissions go too, and their connections are closed.",
    target: () => path("users", name),
  });

export const users = async () => [
  heading(
    "Users",
    "Who may connect.",
    button("New user", () => editUser(), "primary"),
  ),
  await listCard({
    target: "users",
    search: "Search users",
    columns: [
      { title: "Name", field: "name" },
      { title: "Tags", cell: (user) => user.tags.map(badge) },
      { title: "Password", kind: "minor", cell: (user) => (user.password_hash ? "set" : "none") },
      actionColumn((user) => [
        button("Grant", () => grant({ user: user.name }), "quiet"),
        button("Change", () => editUser(user), "quiet"),
        button("Delete", () => deleteUser(user), "quiet"),
      ]),
    ],
    none: empty("No users", "Add one, then grant it permissions in a vhost."),
  }),
];

/** @param {Item} given */
const grant = (given) =>
  ask({
    title: "Grant permissions",
    text: "Each is a regular expression: .* allows every name, and an empty one allows none.",
    fields: [
      field.text("user", "User", { value: given.user, required: true }),
      field.vhost(given.vhost),
      ...Object.entries(RIGHTS).map(([right, hint]) =>
        field.text(right, capitalised(right), { value: given[right] ?? ".*", hint }),
      ),
    ],
    verb: "Grant",
    async submit({ user, vhost, ...rights }) {
      await send("PUT", path("permissions", vhost, user), rights);
      return `Set the permissions of ${user} in ${vhost}.`;
    },
  });

/** @param {Item} permission */
const revoke = ({ user, vhost }) =>
  askToRemove({
    verb: "Revoke",
    what: `the permissions of ${user}`,
    text: `They will no longer be able to use vhost ${vhost}.`,
    target: () => path("permissions", vhost, user),
  });

export const permissions = async () => [
  heading(
    "Permissions",
    "What each user may do in each vhost.",
    button("Grant", () => grant({}), "primary"),
  ),
  await listCard({
    target: chosenVhost() ? path("vhosts", chosenVhost(), "permissions") : "permissions",
    columns: [
      { title: "User", field: "user" },
      { title: "Vhost", field: "vhost" },
      ...Object.keys(RIGHTS).map((right) => ({
        title: capitalised(right),
        kind: "minor",
        cell: (/** @type {Item} */ permission) => (permission[right] ? code(permission[right]) : "nothing"),
      })),
      actionColumn((permission) => [
        button("Change", () => grant(permission), "quiet"),
        button("Revoke", () => revoke(permission), "quiet"),
      ]),
    ],
    none: empty("No permissions", "A user can connect only to a vhost where they have been granted some."),
  }),
];
