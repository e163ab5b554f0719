// All exchanges, and one exchange.

import { publish } from "../actions/messages.js";
import { bind, declareExchange, deleteExchange } from "../actions/topology.js";
import { exchangePath, get, path } from "../api.js";
import { chosenVhost } from "../session.js";
import { exchangeName } from "../ui/format.js";
import { listCard, vhostColumn } from "../ui/table.js";
import { badge, button, card, empty, exchangeLink, facts, flags, heading, link, pairs } from "../ui/widgets.js";
import { bindings } from "./bindings.js";

/** @param {import("../api.js").Item} exchange */
const features = (exchange) => [
  flags(exchange, "durable", "auto_delete", "internal"),
  exchange.policy && badge(`policy ${exchange.policy}`),
  pairs(exchange.arguments),
];

export const exchanges = async () => [
  heading(
    "Exchanges",
    "Where messages are published, to be routed along bindings.",
    button("New exchange", declareExchange, "primary"),
  ),
  await listCard({
    target: path("exchanges", chosenVhost()),
    search: "Search exchanges",
    columns: [
      { title: "Name", field: "name", cell: ({ vhost, name }) => exchangeLink(vhost, name) },
      ...vhostColumn().map((each) => ({ ...each, kind: "" })),
      { title: "Type", field: "type" },
      { title: "Features", kind: "minor", cell: features },
    ],
    none: empty("No exchanges", "You have no permissions in any vhost. An administrator can grant them."),
  }),
];

/** @param {string} vhost @param {string} name */
export const exchange = (vhost, name) => async () => {
  const [found, bound] = await Promise.all([
    get(exchangePath(vhost, name)),
    name
      ? bindings(exchangePath(vhost, name, "bindings", "source"), "destination")
      : empty(
          "Every queue, by its name",
          "The default exchange sends a message to the queue that its routing key names.",
        ),
  ]);
  return [
    heading(
      exchangeName(name),
      [
        `Exchange in vhost ${vhost} · `,
        link("Try a routing key", ["flow"], { vhost, exchange: name || "amq.default" }),
      ],
      !found.internal && button("Publish", () => publish(vhost, name), "primary"),
      name && !name.startsWith("amq.") && button("Delete", () => deleteExchange(found)),
    ),
    card("Bindings", bound, name && button("Bind", () => bind(vhost, { source: name }))),
    card("Settings", facts({ Type: found.type, Features: features(found) })),
  ];
};
