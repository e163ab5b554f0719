// All queues, and one queue.

import { move, pauseOrResume, publish, purge } from "../actions/messages.js";
import { peek } from "../actions/peek.js";
import { drop, replay } from "../actions/search.js";
import { bind, declareQueue, deleteQueue } from "../actions/topology.js";
import { get, path } from "../api.js";
import { chosenVhost, mayUse, rightsTo } from "../session.js";
import { depthFigures, trafficCharts } from "../ui/chart.js";
import { bytes, count, duration, visible } from "../ui/format.js";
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
  queue.policy && badge(`policy ${visible(queue.policy)}`),
  queue.operator_policy && badge(`operator policy ${visible(queue.operator_policy)}`),
];

export const queues = async () => [
  heading(
    "Queues",
    "Where messages wait for a consumer.",
    mayUse("configure") && button("New queue", declareQueue, "primary"),
  ),
  await listCard({
    target: path("queues", chosenVhost()),
    noun: "queues",
    fields: ["vhost", "type", "policy", "operator_policy", ...FLAGS],
    columns: [
      { title: "Name", field: "name", cell: ({ vhost, name }) => queueLink(vhost, name) },
      ...vhostColumn(),
      { title: "Features", cell: features },
      { title: "State", field: "state", cell: (queue) => state(queue.state) },
      countColumn("Ready", "messages_ready"),
      countColumn("Unacked", "messages_unacknowledged"),
      countColumn("Retrying", "messages_delayed"),
      countColumn("Total", "messages"),
      countColumn("Consumers", "consumers"),
      rateColumn("In", "publish"),
      rateColumn("Out", "deliver_get"),
    ],
    none: empty(
      "No queues yet",
      "Applications usually declare their own. You can also make one here and publish to it.",
    ),
  }),
];

/** @param {Item} queue @param {Item} may The user's rights to it. @param {boolean} mayPublish */
const actions = (queue, may, mayPublish) => [
  mayPublish && button("Publish", () => publish(queue.vhost, "", queue.name), "primary"),
  may.read && button("Peek", () => peek(queue)),
  may.read && mayPublish && queue.type !== "stream" && button("Move", () => move(queue)),
  may.read && mayPublish && queue.type !== "stream" && button("Replay", () => replay(queue)),
  may.read && queue.type !== "stream" && button("Drop", () => drop(queue)),
  may.read && queue.type !== "stream" && button("Purge", () => purge(queue)),
  may.configure && queue.state !== "paused" && button("Pause", () => pauseOrResume(queue, "Pause")),
  may.configure && queue.state === "paused" && button("Resume", () => pauseOrResume(queue, "Resume")),
  may.configure && button("Delete", () => deleteQueue(queue)),
];

/** @param {number} milliseconds */
const wait = (milliseconds) => (milliseconds < 1000 ? `${Math.round(milliseconds)} ms` : duration(milliseconds));

/** @param {{bounds: number[], counts: number[], sum: number}} [histogram] */
function summaryOf({ bounds, counts, sum } = { bounds: [], counts: [], sum: 0 }) {
  const total = counts.reduce((all, each) => all + each, 0);
  if (!total) return undefined;
  let seen = 0;
  const bound = bounds[counts.findIndex((each) => (seen += each) >= total * 0.99)];
  const slowest = bound ? `99% within ${wait(bound)}` : `over 1% took more than ${wait(Math.max(...bounds))}`;
  return `${wait(sum / total)} on average, ${slowest}`;
}

/** @param {Item} queue */
const waitCard = (queue) =>
  card(
    "Waiting",
    facts({
      "Age of the next message": queue.head_message_age === null ? "None is waiting" : wait(queue.head_message_age),
      "Time to delivery": summaryOf(queue.time_to_delivery),
      "Time to ack": summaryOf(queue.time_to_ack),
      "Consumers keep up": queue.consumers > 0 && `${Math.round(queue.consumer_utilisation * 100)}% of the time`,
      "Idle since": queue.idle_since && new Date(queue.idle_since).toLocaleString(),
    }),
  );

const READER_COLUMNS = [...CONSUMER_COLUMNS, countColumn("Offset", "stream_offset"), countColumn("Lag", "stream_lag")];

/** @param {Item} stream */
const positionCard = ({ positions }) =>
  positions?.length > 0 &&
  card(
    "Kept positions",
    table(
      [
        { title: "Consumer tag", field: "name", kind: "long" },
        countColumn("Offset", "offset"),
        countColumn("Lag", "lag"),
      ],
      positions.toSorted((/** @type {Item} */ a, /** @type {Item} */ b) => b.lag - a.lag).slice(0, MOST_CONSUMERS),
    ),
  );

/** @param {Item} queue */
const consumerCard = ({ vhost, name, type, consumer_details: consumers }) =>
  card(
    "Consumers",
    consumers.length
      ? table(type === "stream" ? READER_COLUMNS : CONSUMER_COLUMNS, consumers.slice(0, MOST_CONSUMERS))
      : empty("Nobody is consuming", "Messages wait here until a client calls basic.consume or basic.get."),
    consumers.length > MOST_CONSUMERS &&
      link(`The first ${MOST_CONSUMERS}. Search all`, ["consumers"], { vhost, name }),
  );

/** @param {string} vhost @param {string} name */
export function queue(vhost, name) {
  const charts = trafficCharts();
  const target = path("queues", vhost, name);
  return async () => {
    const [found, rights, ofDefaultExchange] = await Promise.all([
      get(target),
      rightsTo(vhost, name),
      rightsTo(vhost, ""),
    ]);
    // Only its own connection may use an exclusive queue.
    const may = found.exclusive ? {} : rights;
    const bound = await bindings(`${target}/bindings`, "source", may.write);
    const inFlow = link("See it flow", ["flow"], { vhost, queue: name });
    return [
      heading(name, [`Queue in vhost ${visible(vhost)} · `, inFlow], actions(found, may, ofDefaultExchange.write)),
      tiles([...depthFigures(found), ["Consumers", count(found.consumers)], ["Size", bytes(found.message_bytes)]]),
      charts(found),
      found.type !== "stream" && waitCard(found),
      consumerCard(found),
      positionCard(found),
      card("Bindings", bound, may.write && button("Bind", () => bind(vhost, { destination: name }))),
      card(
        "Settings",
        facts({
          State: state(found.state),
          Features: features(found),
          "Waiting to retry": found.messages_delayed ? count(found.messages_delayed) : undefined,
          Duplicates: found.messages_deduplicated && count(found.messages_deduplicated),
          Arguments: pairs(found.arguments),
          "Earlier arguments": found.earlier_arguments?.map((/** @type {Item} */ table) => pairs(table)),
          "From its policy": pairs(found.effective_policy_definition),
        }),
      ),
    ];
  };
}
