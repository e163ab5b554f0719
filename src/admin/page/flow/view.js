// The flow view: a few queues at a time, what feeds and drains them, and the messages on their way.

import { declareQueue } from "../actions/topology.js";
import { amend, route } from "../route.js";
import { mayUse, oneVhost, rightsTo } from "../session.js";
import { html } from "../ui/dom.js";
import { counted, visible } from "../ui/format.js";
import { pager } from "../ui/table.js";
import { button, card, choice, empty, heading, link, searchBox } from "../ui/widgets.js";
import { LiveSource } from "./live.js";
import { Player } from "./player.js";
import { probe, probeBar } from "./probe.js";

const MOST_NAMED = 5;

/** @type {[string, string][]} */
const ORDERS = [
  ["", "By name"],
  ["messages", "Fullest first"],
  ["consumers", "Most consumers first"],
];

/** @type {[string, string][]} */
const SPEEDS = [
  ["0.5", "Slow"],
  ["", "Normal speed"],
  ["4", "Fast"],
];

/** @param {string} speed As the address has it. */
export const speedOf = (speed) => (Number(speed) > 0 ? Number(speed) : 1);

/** @param {string} speed */
export const speedChoice = (speed) => choice("Speed", SPEEDS, speed, (to) => amend({ speed: to }));

const LEGEND = { ready: "Published", unacked: "Delivered", acked: "Acked", bad: "Returned, dead or dropped" };

/** @param {LiveSource} source @param {Awaited<ReturnType<LiveSource["update"]>>} selected */
function flowHeading({ vhost, selection: { queue, name, sort } }, { page, isComplete }) {
  const place = `Vhost ${visible(vhost)} · `;
  if (!page) {
    const scope = `queue ${visible(queue)} and ${isComplete ? "all" : "the nearest of what is"} up- and downstream`;
    return heading("Flow", [place, scope, " · ", link("Show all queues", ["flow"])]);
  }
  return heading(
    "Flow",
    place + counted(page.filtered_count, "queue"),
    searchBox("Search queues", name, (text) => amend({ name: text, page: "" })),
    choice("Order", ORDERS, sort ?? "", (order) => amend({ sort: order, page: "" })),
  );
}

/** @param {import("./live.js").Selection} selection */
function nothing({ queue, name }) {
  if (queue) return empty("No such queue", `There is no queue ${visible(queue)} at present.`);
  if (name) return empty("No match", `No queue's name contains “${name}”.`);
  const advice = "Declare a queue, and watch messages find their way to it.";
  return empty("Nothing flows yet", advice, mayUse("configure") && button("New queue", declareQueue, "primary"));
}

/** @param {LiveSource} source */
function decisions({ vhost, player, busyElsewhere }) {
  const busy = busyElsewhere();
  const links = busy
    .slice(0, MOST_NAMED)
    .map((queue, index) => [index > 0 && ", ", link(queue, ["flow"], { vhost, queue })]);
  const isQuiet = !player.hasEvents && !busy.length;
  return card("Decisions", [
    html(
      "p.elsewhere",
      {},
      busy.length > 0 && [
        "Outside this diagram, messages flow in ",
        links,
        busy.length > MOST_NAMED ? " and others." : ".",
      ],
    ),
    isQuiet ? empty("All quiet", "Each decision that the broker makes about a message appears here.") : player.log(),
  ]);
}

/** @param {LiveSource} source @param {Record<string, string>} query */
async function load(source, { exchange, key = "", headers = "", speed = "" }) {
  const { vhost, player } = source;
  const chosen = exchange === "amq.default" ? "" : exchange;
  const probed = exchange ? await probe(vhost, chosen, key, headers) : undefined;
  const mayPublish = probed && (await rightsTo(vhost, chosen)).write;
  player.speed = speedOf(speed);
  const selected = await source.update(probed);

  const exchanges = player.graph.boxesOf("exchange");
  const firstExchange = exchanges.find(({ exists }) => exists)?.name;
  const isEmpty = !exchanges.length && !player.graph.boxesOf("queue").length;
  const keys = Object.entries(LEGEND).map(([tone, text]) => html(`span.key.${tone}`, {}, text));
  return [
    flowHeading(source, selected),
    html(
      "section.card",
      {},
      probeBar(vhost, await source.topology.exchanges(), chosen ?? firstExchange ?? "", probed, mayPublish),
      isEmpty ? nothing(source.selection) : player.diagram(),
      html(
        "footer.toolbar",
        {},
        html("div.actions", {}, speedChoice(speed), player.controls()),
        html("div.actions", {}, keys),
        selected.page && pager(selected.page, (page) => amend({ page })),
      ),
    ),
    decisions(source),
  ];
}

export function flow() {
  /** @type {LiveSource | undefined} */
  let source;
  return () => {
    const [{ query }, vhost] = [route(), oneVhost()];
    const selection = { queue: query.queue, name: query.name, sort: query.sort, page: query.page };
    if (source?.vhost !== vhost || JSON.stringify(source.selection) !== JSON.stringify(selection)) {
      source = new LiveSource(vhost, selection, new Player(vhost));
    }
    return load(source, query);
  };
}
