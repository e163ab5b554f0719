// Connections, their channels, and consumers.

import { get, path } from "../api.js";
import { address } from "../route.js";
import { chosenVhost } from "../session.js";
import { askToRemove } from "../ui/dialog.js";
import { count, duration } from "../ui/format.js";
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
  cell: ({ prefetch_count }) => (prefetch_count ? count(prefetch_count) : "no limit"),
};

/** @type {Column[]} */
export const CONSUMER_COLUMNS = [
  { title: "Consumer tag", field: "consumer_tag", kind: "long" },
  {
    title: "Channel",
    field: "channel_details.name",
    kind: "minor",
    cell: ({ channel_details: channel }) => link(channel.name, ["connections", channel.connection_name]),
  },
  {
    title: "Features",
    kind: "minor",
    cell: (consumer) => [
      badge(consumer.ack_required ? "acks" : "auto-ack"),
      flags(consumer, "exclusive"),
      !consumer.active && badge("waiting its turn"),
      pairs(consumer.arguments),
    ],
  },
  countColumn("Unacked", "messages_unacknowledged"),
  PREFETCH,
];

/** @type {Column[]} */
const CHANNEL_COLUMNS = [
  { ...STATE, kind: "minor" },
  { title: "Mode", kind: "minor", cell: (channel) => flags(channel, "confirm", "transactional") },
  countColumn("Consumers", "consumer_count"),
  countColumn("Unacked", "messages_unacknowledged"),
  countColumn("Unconfirmed", "messages_unconfirmed", "minor"),
  { ...PREFETCH, kind: "number minor" },
];

/** @param {string} kind */
const inChosenVhost = (kind) => (chosenVhost() ? path("vhosts", chosenVhost(), kind) : kind);

/** @param {Item} connection */
const close = ({ name }) =>
  askToRemove({
    verb: "Close",
    what: `connection ${name}`,
    text: "Its unacked messages return to their queues, and its exclusive queues are deleted.",
    target: () => path("connections", name),
    leaveTo: address(["connections"]),
  });

/** @param {Item} connection */
const age = (connection) => duration(Date.now() - connection.connected_at);

export const connections = async () => [
  heading("Connections", "The clients that are connected now."),
  await listCard({
    target: inChosenVhost("connections"),
    search: "Search connections",
    fields: ["ssl"],
    columns: [
      {
        title: "Name",
        field: "name",
        cell: ({ name, ssl }) => [link(name, ["connections", name]), " ", ssl && badge("TLS")],
      },
      { title: "Calls itself", field: "user_provided_name", kind: "minor" },
      ...vhostColumn(),
      { title: "User", field: "user", kind: "minor" },
      STATE,
      countColumn("Channels", "channels", "minor"),
      { title: "Age", field: "connected_at", kind: "number minor", cell: age },
      actionColumn((found) => button("Close", () => close(found), "quiet")),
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
      columns: [{ title: "Number", field: "number" }, ...CHANNEL_COLUMNS],
      none: empty("No channels", "This client has connected, but has no channel open."),
    }),
  ]);
  const { capabilities = {}, ...properties } = found.client_properties;
  return [
    heading(
      found.user_provided_name ?? name,
      `Connection to vhost ${found.vhost}`,
      button("Close", () => close(found)),
    ),
    card("Channels", opened),
    card(
      "Details",
      facts({
        State: state(found.state),
        Name: name,
        User: found.user,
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
    search: "Search channels",
    columns: [
      { title: "Name", field: "name", cell: (each) => link(each.name, ["connections", each.connection_details.name]) },
      ...vhostColumn(),
      { title: "User", field: "user", kind: "minor" },
      ...CHANNEL_COLUMNS,
    ],
    none: empty("No channels", "A client opens a channel before it publishes or consumes."),
  }),
];

export const consumers = async () => [
  heading("Consumers", "Who takes messages from which queue."),
  await listCard({
    target: path("consumers", chosenVhost()),
    columns: [
      { title: "Queue", field: "queue.name", cell: ({ queue }) => queueLink(queue.vhost, queue.name) },
      ...vhostColumn("queue.vhost"),
      ...CONSUMER_COLUMNS,
    ],
    none: empty("No consumers", "A consumer appears when a client calls basic.consume on a queue."),
  }),
];
