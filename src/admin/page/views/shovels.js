// Shovels, which forward messages to or from another broker.

import { askToCreate, askToRemove } from "../actions/changes.js";
import { path } from "../api.js";
import { chosenVhost, mayActAs } from "../session.js";
import { html } from "../ui/dom.js";
import * as field from "../ui/fields.js";
import { fullName, visible } from "../ui/format.js";
import { actionColumn, countColumn, listCard, vhostColumn } from "../ui/table.js";
import { button, code, empty, heading, state } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const BROKER = { placeholder: "amqp://user:password@host/vhost", hint: "Leave it empty for the vhost above." };

/** @param {Item} shovel */
const pathOf = ({ vhost, name }) => path("parameters", "shovel", vhost, name);

/** @param {string} typed @param {string} vhost @param {import("../ui/form.js").Caution} caution */
function uriOf(typed, vhost, caution) {
  const uri = typed.trim();
  if (vhost !== "/" && /^amqp:\/\/(\?|$)/.test(uri)) {
    caution(`amqp:// alone is the vhost /. Leave the field empty for vhost ${visible(vhost)}.`);
  }
  return uri || `amqp:///${encodeURIComponent(vhost)}`;
}

const add = () =>
  askToCreate({
    kind: "shovel",
    text: "A message leaves its source only once the destination has confirmed it.",
    fields: [
      field.text("name", "Name", { required: true }),
      field.vhost(),
      field.text("source", "From broker", BROKER),
      field.text("src-queue", "From queue", { required: true }),
      field.text("destination", "To broker", BROKER),
      field.text("dest-queue", "To queue", { required: true }),
    ],
    verb: "Start",
    target: pathOf,
    body: (values, caution) => ({
      value: {
        "src-uri": uriOf(values.source, values.vhost, caution),
        "src-queue": values["src-queue"],
        "dest-uri": uriOf(values.destination, values.vhost, caution),
        "dest-queue": values["dest-queue"],
      },
    }),
  });

/** @param {Item} shovel */
const remove = (shovel) =>
  askToRemove({
    what: fullName("shovel", shovel),
    text: "It stops. What it has not forwarded stays at the source.",
    target: () => pathOf(shovel),
  });

export const shovels = async () => [
  heading(
    "Shovels",
    "Forwarding to and from other brokers.",
    mayActAs("administrator") && button("New shovel", add, "primary"),
  ),
  await listCard({
    target: path("shovels", chosenVhost()),
    noun: "shovels",
    searchIn: ["name", "source", "destination"],
    columns: [
      { title: "Name", field: "name" },
      ...vhostColumn(),
      { title: "State", field: "state", cell: (shovel) => [state(shovel.state), html("div.dim", {}, shovel.error)] },
      { title: "From", cell: (shovel) => code(shovel.source) },
      { title: "To", cell: (shovel) => code(shovel.destination) },
      countColumn("Forwarded", "forwarded"),
      actionColumn((shovel) => mayActAs("administrator") && button("Delete", () => remove(shovel), "quiet")),
    ],
    none: empty("No shovels", "A shovel drains a queue into another broker, and waits out any break in the link."),
  }),
];
