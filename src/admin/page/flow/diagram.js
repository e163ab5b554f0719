// Draws the graph.

import { address } from "../route.js";
import { svg } from "../ui/dom.js";
import { compact, exchangeName } from "../ui/format.js";
import { HEIGHTS, arrange, columns, curveOf, pointOn } from "./layout.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("./graph.js").Wire} Wire */

const MARGIN = 12;
const SLOTS = 20;
const LETTER_WIDTH = 7.6;

/**
 * Cuts the middle, since generated names differ at the end.
 * @param {string} text
 * @param {number} width
 */
function shortened(text, width) {
  const [letters, most] = [[...text], Math.floor(width / LETTER_WIDTH)];
  const tail = Math.ceil(most / 3);
  return letters.length > most
    ? `${letters.slice(0, most - tail - 1).join("")}…${letters.slice(-tail).join("")}`
    : text;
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

/** @param {Item} exchange @param {number} width */
const exchangeFace = ({ name, type }, width) => [
  line("name", 21, shortened(exchangeName(name), width - 2 * MARGIN)),
  line("note", 38, shortened(type ?? "exchange", width)),
];

/**
 * The head of the queue is on the right, where messages leave.
 * @param {Item} queue
 * @param {number} width
 */
function queueFace({ name, messages_ready: ready, messages_unacknowledged: unacked, hidden }, width) {
  const tones = Array.from({ length: SLOTS }, (_, index) => (SLOTS - index <= ready ? "ready" : ""));
  return [
    line("name", 21, shortened(name, width - 2 * MARGIN)),
    slots(width, 30, tones),
    line("note", 59, `${compact(ready)} ready · ${compact(unacked)} unacked`),
    hidden > 0 && svg("text.note", { x: width + 8, y: 88 }, `+${compact(hidden)} more`),
  ];
}

/**
 * A window wider than the row is drawn to scale.
 * @param {Item} consumer
 * @param {number} width
 */
function consumerFace(
  { consumer_tag, prefetch_count: prefetch, messages_unacknowledged, ack_required, goneAt },
  width,
) {
  const held = goneAt ? 0 : messages_unacknowledged;
  const length = Math.min(prefetch || SLOTS, SLOTS);
  const filled = prefetch ? (held * length) / prefetch : held;
  const tones = Array.from({ length }, (_, index) => (index < filled ? "unacked" : ""));
  const window = `${compact(held)} of ${prefetch ? compact(prefetch) : "∞"}`;
  return [
    line("name", 19, shortened(consumer_tag, width - 2 * MARGIN - window.length * LETTER_WIDTH)),
    ack_required ? slots(width, 28, tones) : line("note", 37, "auto-ack"),
    rightNote(width, 19, goneAt ? "gone" : ack_required ? window : ""),
  ];
}

const FACES = { exchange: exchangeFace, queue: queueFace, consumer: consumerFace };

/** @param {import("./graph.js").Box} box @param {string} vhost */
function drawBox({ kind, item, isLit, y }, vhost) {
  const [{ x, width }, height] = [columns()[kind], HEIGHTS[kind]];
  const isFull = item.prefetch_count > 0 && item.messages_unacknowledged >= item.prefetch_count;
  const target =
    kind === "consumer" ? ["connections", item.channel_details.connection_name] : [`${kind}s`, vhost, item.name];
  return svg(
    `a.box.${kind}.${isLit ? "lit" : ""}.${item.goneAt ? "gone" : isFull ? "full" : ""}`,
    { href: address(target), transform: `translate(${x} ${y - height / 2})` },
    svg("title", {}, `${kind} ${item.consumer_tag ?? exchangeName(item.name)}`),
    svg("rect.frame", { width, height, rx: kind === "exchange" ? 16 : 8 }),
    FACES[kind](item, width),
  );
}

/** @param {Wire} wire */
const wireSelector = ({ isLit, isAside, to }) =>
  `g.wire.${isLit ? "lit" : ""}.${isAside || to.item.goneAt ? "aside" : ""}`;

/** @param {Wire} wire */
function drawWire(wire) {
  const [start, ...rest] = curveOf(wire);
  const [cx, cy] = rest[2];
  return svg(
    wireSelector(wire),
    {},
    svg("path", { d: `M${start}C${rest.join(" ")}` }),
    svg("circle", { cx, cy, r: 4 }),
  );
}

/** @param {Wire} wire @param {Wire[]} all */
function drawLabel(wire, all) {
  const { exchange, queue } = columns();
  const label = [...wire.labels].join(", ");
  const [x, y] = pointOn(curveOf(wire), 0.5);
  // Wires from one exchange run close together, so a queue's only wire is labelled where it ends.
  const isAtQueue = wire.to.kind === "queue" && all.every((other) => other === wire || other.to !== wire.to);
  const [place, room] = isAtQueue
    ? [
        { x: queue.x - 8, y: wire.to.y + (wire.from.y > wire.to.y ? -8 : 17), "text-anchor": "end" },
        queue.x - exchange.x - exchange.width - 8,
      ]
    : [{ x, y: y + 4, "text-anchor": "middle" }, 2 * Math.min(x, queue.x - x)];
  const text = shortened(label, room);
  if (wire.isAside && text !== label) return undefined;
  return svg(wireSelector(wire), {}, svg("title", {}, label), svg("text", place, text));
}

/** @param {import("./graph.js").Graph} graph @param {string} vhost @param {boolean} isExplaining */
export function diagram(graph, vhost, isExplaining) {
  const { consumer } = columns();
  const viewBox = `0 0 ${consumer.x + consumer.width + MARGIN} ${arrange(graph) + MARGIN}`;
  const wires = [...graph.wires.values()];
  return svg(
    `svg.diagram.${isExplaining ? "explaining" : ""}`,
    { viewBox, role: "group", "aria-label": "Exchanges, queues and consumers" },
    Object.entries(columns()).map(([kind, { x }]) => svg("text.column", { x, y: 20 }, `${kind}s`)),
    svg("g", {}, wires.map(drawWire)),
    svg("g.traffic", { "data-keep": true }),
    svg(
      "g",
      {},
      wires.filter(({ labels }) => labels.size).map((wire) => drawLabel(wire, wires)),
    ),
    svg(
      "g",
      {},
      [...graph.boxes.values()].map((box) => drawBox(box, vhost)),
    ),
  );
}
