// Vhosts, users, and what each user may do in each vhost.

import { RIGHTS, addUser, addVhost, changePermissions, changeUser } from "../actions/access.js";
import { deleteUser, deleteVhost, grant, revoke } from "../actions/access.js";
import { path } from "../api.js";
import { chosenVhost, mayActAs } from "../session.js";
import { actionColumn, countColumn, listCard } from "../ui/table.js";
import { badge, button, code, empty, heading } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

export const vhosts = async () => [
  heading(
    "Vhosts",
    "Separate sets of queues and exchanges within one broker.",
    mayActAs("administrator") && button("New vhost", addVhost, "primary"),
  ),
  await listCard({
    target: "vhosts",
    noun: "vhosts",
    columns: [
      { title: "Name", field: "name" },
      { title: "Description", field: "description" },
      countColumn("Messages", "messages"),
      actionColumn((vhost) => mayActAs("administrator") && button("Delete", () => deleteVhost(vhost), "quiet")),
    ],
    none: empty("No vhosts", "You have no permissions in any vhost. An administrator can grant them."),
  }),
];

export const users = async () => [
  heading("Users", "Who may connect.", button("New user", addUser, "primary")),
  await listCard({
    target: "users",
    noun: "users",
    columns: [
      { title: "Name", field: "name" },
      { title: "Tags", cell: (user) => user.tags.map(badge) },
      { title: "Password", cell: (user) => (user.password_hash ? "set" : "none") },
      actionColumn((user) => [
        button("Grant", () => grant(user.name), "quiet"),
        button("Change", () => changeUser(user), "quiet"),
        button("Delete", () => deleteUser(user), "quiet"),
      ]),
    ],
    none: empty("No users", "Add one, then grant it permissions in a vhost."),
  }),
];

export const permissions = async () => [
  heading(
    "Permissions",
    "What each user may do in each vhost.",
    button("Grant", () => grant(), "primary"),
  ),
  await listCard({
    target: chosenVhost() ? path("vhosts", chosenVhost(), "permissions") : "permissions",
    noun: "permissions",
    searchIn: ["user", "vhost"],
    columns: [
      { title: "User", field: "user" },
      { title: "Vhost", field: "vhost" },
      ...RIGHTS.map(({ right, title }) => ({
        title,
        cell: (/** @type {Item} */ permission) => (permission[right] ? code(permission[right]) : "nothing"),
      })),
      actionColumn((permission) => [
        button("Change", () => changePermissions(permission), "quiet"),
        button("Revoke", () => revoke(permission), "quiet"),
      ]),
    ],
    none: empty("No permissions", "A user can connect only to a vhost where they have been granted some."),
  }),
];
