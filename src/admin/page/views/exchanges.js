// All exchanges, and one exchange.

import { publish } from "../actions/messages.js";
import { bind, declareExchange, deleteExchange } from "../actions/topology.js";
import { exchangePath, get, path } from "../api.js";
import { chosenVhost, mayUse, rightsTo } from "../session.js";
import { count, exchangeName, visible } from "../ui/format.js";
import { listCard, vhostColumn } from "../ui/table.js";
import { badge, button, card, empty, exchangeLink, facts, flags, heading, link, pairs } from "../ui/widgets.js";
import { bindings } from "./bindings.js";

/** @param {import("../api.js").Item} exchange */
const features = (exchange) => [
  flags(exchange, "durable", "auto_delete", "internal"),
  exchange.policy && badge(`policy ${visible(exchange.policy)}`),
  pairs(exchange.arguments),
];

export const exchanges = async () => [
  heading(
    "Exchanges",
    "Where messages are published, to be routed along bindings.",
    mayUse("configure") && button("New exchange", declareExchange, "primary"),
  ),
  await listCard({
    target: path("exchanges", chosenVhost()),
    noun: "exchanges",
    columns: [
      { title: "Name", field: "name", cell: ({ vhost, name }) => exchangeLink(vhost, name) },
      ...vhostColumn(),
      { title: "Type", field: "type" },
      { title: "Features", cell: features },
    ],
    none: empty("No exchanges", "You have no permissions in any vhost. An administrator can grant them."),
  }),
];

/** @param {string} vhost @param {string} name */
export const exchange = (vhost, name) => async () => {
  const [found, may] = await Promise.all([get(exchangePath(vhost, name)), rightsTo(vhost, name)]);
  const [outgoing, incoming] = name
    ? await Promise.all([
        bindings(exchangePath(vhost, name, "bindings", "source"), "destination", may.read),
        bindings(exchangePath(vhost, name, "bindings", "destination"), "source", may.write),
      ])
    : [
        empty(
          "Every queue, by its name",
          "The default exchange sends a message to the queue that its routing key names.",
        ),
      ];
  return [
    heading(
      exchangeName(name),
      [
        `Exchange in vhost ${visible(vhost)} · `,
        link("Try a routing key", ["flow"], { vhost, exchange: name || "amq.default" }),
      ],
      may.write && !found.internal && button("Publish", () => publish(vhost, name), "primary"),
      may.configure && name && !name.startsWith("amq.") && button("Delete", () => deleteExchange(found)),
    ),
    card("Bindings", outgoing, may.read && name && button("Bind", () => bind(vhost, { source: name }))),
    incoming && card("Bound into it", incoming),
    card(
      "Settings",
      facts({
        Type: found.type,
        Features: features(found),
        Duplicates: found.messages_deduplicated && count(found.messages_deduplicated),
        Delayed: found.messages_delayed && count(found.messages_delayed),
      }),
    ),
  ];
};
