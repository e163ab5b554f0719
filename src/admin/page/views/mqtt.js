// MQTT sessions and retained messages.

import { askToRemove } from "../actions/changes.js";
import { path } from "../api.js";
import { chosenVhost, mayActAs } from "../session.js";
import { html } from "../ui/dom.js";
import { fullName } from "../ui/format.js";
import { actionColumn, countColumn, listCard, vhostColumn } from "../ui/table.js";
import { button, code, empty, heading, state } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const FILTERS_SHOWN = 5;

/** @param {Item} session */
const endSession = ({ vhost, client_id: name }) =>
  askToRemove({
    what: fullName("MQTT session", { vhost, name }),
    text: "Its connection is closed, and its subscriptions and waiting messages are lost.",
    target: () => path("mqtt", "sessions", vhost, name),
  });

/** @param {Item} message */
const removeRetained = ({ vhost, topic: name }) =>
  askToRemove({
    what: fullName("retained message", { vhost, name }),
    text: "New subscribers will no longer be sent it.",
    target: () => path("mqtt", "retained", vhost, name),
  });

/** @param {Item} session */
const filters = ({ subscriptions }) => [
  subscriptions.slice(0, FILTERS_SHOWN).map((/** @type {Item} */ each) => html("div", {}, code(each.filter), ` QoS ${each.qos}`)),
  subscriptions.length > FILTERS_SHOWN && html("div.dim", {}, `and ${subscriptions.length - FILTERS_SHOWN} more`),
];

export const sessions = async () => [
  heading("Sessions", "What the broker keeps for each MQTT client, connected or not."),
  await listCard({
    target: path("mqtt", "sessions", chosenVhost()),
    noun: "sessions",
    searchIn: ["client_id", "user"],
    columns: [
      { title: "Client", field: "client_id" },
      ...vhostColumn(),
      { title: "User", field: "user" },
      { title: "State", field: "connected", cell: (session) => state(session.connected ? "running" : "away") },
      { title: "Subscriptions", field: "subscription_count", cell: filters },
      countColumn("Messages", "messages"),
      actionColumn((session) => mayActAs("administrator") && button("Delete", () => endSession(session), "quiet")),
    ],
    none: empty("No MQTT sessions", "Start the broker with --mqtt-port 1883, and connect a client."),
  }),
];

export const retained = async () => [
  heading("Retained", "The last MQTT message of each topic that asked to be kept."),
  await listCard({
    target: path("mqtt", "retained", chosenVhost()),
    noun: "retained messages",
    searchIn: ["topic"],
    columns: [
      { title: "Topic", field: "topic" },
      ...vhostColumn(),
      { title: "Payload", cell: (message) => code(message.payload) },
      countColumn("Bytes", "payload_bytes"),
      countColumn("QoS", "qos"),
      actionColumn((message) => button("Delete", () => removeRetained(message), "quiet")),
    ],
    none: empty("No retained messages", "An MQTT client keeps one by publishing with the retain flag."),
  }),
];
