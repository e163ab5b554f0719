// All queues, and one queue.

import { move, peek, publish, purge } from "../actions/messages.js";
import { bind, declareQueue, deleteQueue } from "../actions/topology.js";
import { get, path } from "../api.js";
import { chosenVhost } from "../session.js";
import { depthFigures, trafficCharts } from "../ui/chart.js";
import { bytes, count } from "../ui/format.js";
import { countColumn, listCard, rateColumn, table, vhostColumn } from "../ui/table.js";
import { badge, button, card, empty, facts, flags, heading, link } from "../ui/widgets.js";
import { pairs, queueLink, state, tiles } from "../ui/widgets.js";
import { bindings } from "./bindings.js";
import { CONSUMER_COLUMNS } from "./clients.js";

/** @typedef {import("../api.js").Item} Item */

const FLAGS = ["durable", "auto_delete", "exclusive"];
const MOST_CONSUMERS = 50;

/** @param {Item} queue */
const features = (queue) => [
  queue.type !== "classic" && badge(queue.type),
  flags(queue, ...FLAGS),
  queue.policy && badge(`policy ${queue.policy}`),
];

export const queues = async () => [
  heading("Queues", "Where messages wait for a consumer.", button("New queue", declareQueue, "primary")),
  await listCard({
    target: path("queues", chosenVhost()),
    search: "Search queues",
    fields: ["vhost", "type", "policy", ...FLAGS],
    columns: [
      { title: "Name", field: "name", cell: ({ vhost, name }) => queueLink(vhost, name) },
      ...vhostColumn(),
      { title: "Features", kind: "minor", cell: features },
      { title: "State", field: "state", kind: "minor", cell: (queue) => state(queue.state) },
      countColumn("Ready", "messages_ready"),
      countColumn("Unacked", "messages_unacknowledged"),
      countColumn("Total", "messages"),
      countColumn("Consumers", "consumers", "minor"),
      rateColumn("In", "publish"),
      rateColumn("Out", "deliver_get"),
    ],
    none: empty(
      "No queues yet",
      "Applications usually declare their own. You can also make one here and publish to it.",
    ),
  }),
];

/** @param {Item} queue */
const actions = (queue) => [
  button("Publish", () => publish(queue.vhost, "", queue.name), "primary"),
  button("Peek", () => peek(queue)),
  button("Move", () => move(queue)),
  button("Purge", () => purge(queue)),
  button("Delete", () => deleteQueue(queue)),
];

/** @param {Item[]} consumers */
const consumerCard = (consumers) =>
  card(
    "Consumers",
    consumers.length
      ? table(CONSUMER_COLUMNS, consumers.slice(0, MOST_CONSUMERS))
      : empty("Nobody is consuming", "Messages wait here until a client calls basic.consume or basic.get."),
    consumers.length > MOST_CONSUMERS && link(`The first ${MOST_CONSUMERS}. See all`, ["consumers"]),
  );

/** @param {string} vhost @param {string} name */
export function queue(vhost, name) {
  const charts = trafficCharts();
  const target = path("queues", vhost, name);
  return async () => {
    const [found, bound] = await Promise.all([get(target), bindings(`${target}/bindings`, "source")]);
    const inFlow = link("See it flow", ["flow"], { vhost, name });
    return [
      heading(name, [`Queue in vhost ${vhost} · `, inFlow], actions(found)),
      tiles([...depthFigures(found), ["Consumers", count(found.consumers)], ["Size", bytes(found.message_bytes)]]),
      charts(found),
      consumerCard(found.consumer_details),
      card(
        "Bindings",
        bound,
        button("Bind", () => bind(vhost, { destination: name })),
      ),
      card(
        "Settings",
        facts({
          State: state(found.state),
          Features: features(found),
          Arguments: pairs(found.arguments),
          "From its policy": pairs(found.effective_policy_definition),
        }),
      ),
    ];
  };
}
