// Draws the graph.

import { address } from "../route.js";
import { html, svg } from "../ui/dom.js";
import { compact, exchangeName } from "../ui/format.js";
import { COLUMNS, WIDTH, arrange, curveOf, pointOn } from "./layout.js";

/** @typedef {import("../api.js").Item} Item */

const MARGIN = 12;
const SLOTS = 20;

/**
 * Cuts the middle, since generated names differ at the end.
 * @param {string} text
 * @param {number} most
 */
function shortened(text, most) {
  const letters = [...text];
  return letters.length > most ? `${letters.slice(0, most - 7).join("")}…${letters.slice(-6).join("")}` : text;
}

/** @param {string} kind @param {number} y @param {import("../ui/dom.js").Child[]} content */
const line = (kind, y, ...content) => svg(`text.${kind}`, { x: MARGIN, y }, content);

/** @param {number} width @param {number} y @param {string} text */
const rightNote = (width, y, text) => svg("text.note", { x: width - MARGIN, y, "text-anchor": "end" }, text);

/**
 * A row of places for messages.
 * @param {number} width
 * @param {number} y
 * @param {string[]} tones
 */
function slots(width, y, tones) {
  const pitch = Math.min(26, (width - 2 * MARGIN + 2) / tones.length);
  return tones.map((tone, index) =>
    svg(`rect.slot.${tone}`, { x: MARGIN + index * pitch, y, width: pitch - 2, height: 10, rx: 2 }),
  );
}

/** @param {Item} exchange */
const exchangeFace = ({ name, type }) => [
  line("name", 21, shortened(exchangeName(name), 17)),
  line("note", 38, type ?? "exchange"),
];

/**
 * The head of the queue is on the right, where messages leave.
 * @param {Item} queue
 */
function queueFace({ name, messages_ready: ready, messages_unacknowledged: unacked, hidden }) {
  const { width } = COLUMNS.queue;
  const tones = Array.from({ length: SLOTS }, (_, index) => (SLOTS - index <= ready ? "ready" : ""));
  return [
    line("name", 21, shortened(name, 24)),
    slots(width, 30, tones),
    line("note", 59, `${compact(ready)} ready · ${compact(unacked)} unacked`),
    hidden > 0 && svg("text.note", { x: width + 8, y: 88 }, `+${compact(hidden)} more`),
  ];
}

/**
 * A window wider than the row is drawn to scale.
 * @param {Item} consumer
 */
function consumerFace({ consumer_tag, prefetch_count: prefetch, messages_unacknowledged, ack_required, goneAt }) {
  const { width } = COLUMNS.consumer;
  const held = goneAt ? 0 : messages_unacknowledged;
  const length = Math.min(prefetch || SLOTS, SLOTS);
  const filled = prefetch ? (held * length) / prefetch : held;
  const tones = Array.from({ length }, (_, index) => (index < filled ? "unacked" : ""));
  const window = `${compact(held)} of ${prefetch ? compact(prefetch) : "∞"}`;
  return [
    line("name", 19, shortened(consumer_tag, 16)),
    ack_required ? slots(width, 28, tones) : line("note", 37, "auto-ack"),
    rightNote(width, 19, goneAt ? "gone" : ack_required ? window : ""),
  ];
}

const FACES = { exchange: exchangeFace, queue: queueFace, consumer: consumerFace };

/** @param {import("./graph.js").Box} box @param {string} vhost */
function drawBox({ kind, item, isLit, y }, vhost) {
  const { x, width, height } = COLUMNS[kind];
  const isFull = item.prefetch_count > 0 && item.messages_unacknowledged >= item.prefetch_count;
  const target =
    kind === "consumer" ? ["connections", item.channel_details.connection_name] : [`${kind}s`, vhost, item.name];
  return svg(
    `a.box.${kind}.${isLit ? "lit" : ""}.${item.goneAt ? "gone" : isFull ? "full" : ""}`,
    { href: address(target), transform: `translate(${x} ${y - height / 2})` },
    svg("title", {}, `${kind} ${item.consumer_tag ?? exchangeName(item.name)}`),
    svg("rect.frame", { width, height, rx: kind === "exchange" ? 16 : 8 }),
    FACES[kind](item),
  );
}

/** @param {import("./graph.js").Wire} wire */
function drawWire(wire) {
  const curve = curveOf(wire);
  // Nearer the queue, where wires from one exchange have parted.
  const [x, y] = pointOn(curve, wire.to.kind === "queue" ? 0.7 : 0.5);
  const label = [...wire.labels].join(", ");
  return svg(
    `g.wire.${wire.isLit ? "lit" : ""}.${wire.isAside || wire.to.item.goneAt ? "aside" : ""}`,
    {},
    svg("title", {}, label),
    svg("path", { d: `M${curve[0]}C${curve.slice(1).join(" ")}` }),
    svg("circle", { cx: curve[3][0], cy: curve[3][1], r: 4 }),
    svg("text", { x, y: y + 4 }, shortened(label, x < COLUMNS.exchange.x ? 9 : 20)),
  );
}

/** @param {import("./graph.js").Graph} graph @param {string} vhost @param {boolean} isExplaining */
export function diagram(graph, vhost, isExplaining) {
  const height = arrange(graph);
  const picture = svg(
    `svg.diagram.${isExplaining ? "explaining" : ""}`,
    { viewBox: `0 0 ${WIDTH} ${height}`, role: "group", "aria-label": "Exchanges, queues and consumers" },
    Object.values(COLUMNS).map(({ title, x }) => svg("text.column", { x, y: 20 }, title)),
    svg("g", {}, [...graph.wires.values()].map(drawWire)),
    svg("g.traffic", { "data-keep": true }),
    svg(
      "g",
      {},
      [...graph.boxes.values()].map((box) => drawBox(box, vhost)),
    ),
  );
  return html("div.scroll", {}, picture);
}
