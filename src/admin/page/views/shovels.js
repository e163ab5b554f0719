// Shovels, which forward messages to or from another broker.

import { path, send } from "../api.js";
import { chosenVhost, mayActAs } from "../session.js";
import { ask, askToRemove } from "../ui/dialog.js";
import { html } from "../ui/dom.js";
import * as field from "../ui/fields.js";
import { actionColumn, countColumn, listCard, vhostColumn } from "../ui/table.js";
import { button, code, empty, heading, state } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const add = () =>
  ask({
    title: "New shovel",
    text: "A message leaves its source only once the destination has confirmed it.",
    fields: [
      field.text("name", "Name", { required: true }),
      field.vhost(),
      field.text("src-uri", "From broker", {
        value: "amqp://",
        required: true,
        hint: "amqp:// alone is this broker's vhost /.",
      }),
      field.text("src-queue", "From queue", { required: true }),
      field.text("dest-uri", "To broker", { placeholder: "amqp://user:password@host/vhost", required: true }),
      field.text("dest-queue", "To queue", { required: true }),
    ],
    verb: "Start",
    async submit({ vhost, name, ...value }) {
      await send("PUT", path("parameters", "shovel", vhost, name), { value });
      return `Started shovel ${name}.`;
    },
  });

/** @param {Item} shovel */
const remove = ({ vhost, name }) =>
  askToRemove({
    what: `shovel ${name}`,
    text: "It stops. What it has not forwarded stays at the source.",
    target: () => path("parameters", "shovel", vhost, name),
  });

export const shovels = async () => [
  heading(
    "Shovels",
    "Forwarding to and from other brokers.",
    mayActAs("administrator") && button("New shovel", add, "primary"),
  ),
  await listCard({
    target: path("shovels", chosenVhost()),
    search: "Search shovels",
    columns: [
      { title: "Name", field: "name" },
      ...vhostColumn(),
      { title: "State", field: "state", cell: (shovel) => [state(shovel.state), html("div.dim", {}, shovel.error)] },
      { title: "From", kind: "minor", cell: (shovel) => code(shovel.source) },
      { title: "To", kind: "minor", cell: (shovel) => code(shovel.destination) },
      countColumn("Forwarded", "forwarded", "minor"),
      actionColumn((shovel) => mayActAs("administrator") && button("Delete", () => remove(shovel), "quiet")),
    ],
    none: empty("No shovels", "A shovel drains a queue into another broker, and waits out any break in the link."),
  }),
];
