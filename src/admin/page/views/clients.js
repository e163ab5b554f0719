// Connections, their channels, and consumers.

import { askToRemove } from "../actions/changes.js";
import { get, path } from "../api.js";
import { prefetchText, whyIdle } from "../consumers.js";
import { address } from "../route.js";
import { chosenVhost, mayActAs, session } from "../session.js";
import { counted, duration, fullName, visible } from "../ui/format.js";
import { actionColumn, countColumn, listCard, listing, vhostColumn } from "../ui/table.js";
import { badge, button, card, empty, facts, flags, heading, link, pairs, queueLink, state } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("../ui/table.js").Column} Column */

/** @type {Column} */
const STATE = { title: "State", field: "state", cell: (item) => state(item.state) };

/** @type {Column} */
const PREFETCH = {
  title: "Prefetch",
  field: "prefetch_count",
  kind: "number",
  cell: prefetchText,
};

/** @type {Column[]} */
export const CONSUMER_COLUMNS = [
  { title: "Consumer tag", field: "consumer_tag", kind: "long" },
  {
    title: "Channel",
    field: "channel_details.name",
    cell: ({ channel_details: channel }) => link(channel.name, ["connections", channel.connection_name]),
  },
  {
    title: "Features",
    cell: (consumer) => [
      badge(consumer.ack_required ? "acks" : "auto-ack"),
      flags(consumer, "exclusive"),
      [whyIdle(consumer) ?? []].flat().map(badge),
      pairs(consumer.arguments),
    ],
  },
  countColumn("Unacked", "messages_unacknowledged"),
  PREFETCH,
];

/** @type {Column[]} */
const CHANNEL_COLUMNS = [
  STATE,
  { title: "Mode", cell: (channel) => flags(channel, "confirm", "transactional") },
  countColumn("Consumers", "consumer_count"),
  countColumn("Unacked", "messages_unacknowledged"),
  countColumn("Unconfirmed", "messages_unconfirmed"),
  PREFETCH,
];

/** @param {string} kind */
const inChosenVhost = (kind) => (chosenVhost() ? path("vhosts", chosenVhost(), kind) : kind);

/** @param {Item} connection */
const close = (connection) =>
  askToRemove({
    verb: "Close",
    what: fullName("connection", connection),
    async text() {
      const { user, messages_unacknowledged: unacked } = await get(path("connections", connection.name));
      return `User ${visible(user)} holds ${counted(unacked, "unacked message")} on it, which will be requeued. Its exclusive queues, and auto-delete queues that only it consumes from, are deleted with their messages.`;
    },
    target: () => path("connections", connection.name),
    leaveTo: address(["connections"]),
  });

/** @param {Item} connection @param {"" | "quiet"} kind */
const closeButton = (connection, kind) =>
  (mayActAs("administrator") || connection.user === session.user) && button("Close", () => close(connection), kind);

/** @param {Item} connection */
const age = (connection) => duration(Date.now() - connection.connected_at);

export const connections = async () => [
  heading("Connections", "The clients that are connected now."),
  await listCard({
    target: inChosenVhost("connections"),
    noun: "connections",
    searchIn: ["name", "user_provided_name", "user"],
    fields: ["ssl", "vhost"],
    columns: [
      {
        title: "Name",
        field: "name",
        cell: ({ name, ssl }) => [link(name, ["connections", name]), " ", ssl && badge("TLS")],
      },
      { title: "Calls itself", field: "user_provided_name" },
      ...vhostColumn(),
      { title: "User", field: "user" },
      STATE,
      countColumn("Channels", "channels"),
      countColumn("Unacked", "messages_unacknowledged"),
      { title: "Age", field: "connected_at", kind: "number", cell: age },
      actionColumn((found) => closeButton(found, "quiet")),
    ],
    none: empty("Nobody is connected", "Point any AMQP 0-9-1 client at this broker. The overview lists its ports."),
  }),
];

/** @param {string} name */
export const connection = (name) => async () => {
  const [found, opened] = await Promise.all([
    get(path("connections", name)),
    listing({
      target: path("connections", name, "channels"),
      noun: "channels",
      columns: [{ title: "Number", field: "number", cell: ({ number }) => `Channel ${number}` }, ...CHANNEL_COLUMNS],
      none: empty("No channels", "This client has connected, but has no channel open."),
    }),
  ]);
  const { capabilities = {}, ...properties } = found.client_properties;
  return [
    heading(found.user_provided_name ?? name, `Connection to vhost ${visible(found.vhost)}`, closeButton(found, "")),
    card("Channels", opened),
    card(
      "Details",
      facts({
        State: state(found.state),
        Name: name,
        User: visible(found.user),
        Age: age(found),
        Protocol: found.protocol + (found.ssl ? " over TLS" : ""),
        Heartbeat: found.timeout ? `${found.timeout} s` : "off",
        Client: pairs(properties),
        Capabilities: Object.keys(capabilities).map((each) => capabilities[each] && badge(each)),
      }),
    ),
  ];
};

export const channels = async () => [
  heading("Channels", "The conversations within each connection."),
  await listCard({
    target: inChosenVhost("channels"),
    noun: "channels",
    searchIn: ["name", "user"],
    columns: [
      { title: "Name", field: "name", cell: (each) => link(each.name, ["connections", each.connection_details.name]) },
      ...vhostColumn(),
      { title: "User", field: "user" },
      ...CHANNEL_COLUMNS,
    ],
    none: empty("No channels", "A client opens a channel before it publishes or consumes."),
  }),
];

export const consumers = async () => [
  heading("Consumers", "Who takes messages from which queue."),
  await listCard({
    target: path("consumers", chosenVhost()),
    noun: "consumers",
    searchIn: ["consumer_tag", "queue.name", "channel_details.name", "channel_details.user"],
    columns: [
      { title: "Queue", field: "queue.name", cell: ({ queue }) => queueLink(queue.vhost, queue.name) },
      ...vhostColumn("queue.vhost"),
      ...CONSUMER_COLUMNS,
    ],
    none: empty("No consumers", "A consumer appears when a client calls basic.consume on a queue."),
  }),
];
