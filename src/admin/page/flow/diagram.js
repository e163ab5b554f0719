// Draws the boxes and wires.

import { address } from "../route.js";
import { html, svg } from "../ui/dom.js";
import { exchangeName, visible } from "../ui/format.js";
import { FACES, hasGap } from "./faces.js";
import { pointOn } from "./layout.js";

/** @typedef {import("./graph.js").Box} Box */
/** @typedef {import("./graph.js").Wire} Wire */
/** @typedef {import("./faces.js").Picture} Picture */

/** @type {import("./graph.js").Kind[]} */
const KINDS = ["exchange", "queue", "consumer"];
const LETTER_WIDTH = 7.6;
const PADDING = 9;

/**
 * Cuts the middle, since generated names differ at the end.
 * @param {string} text
 * @param {number} width
 */
function shortened(text, width) {
  const [letters, most] = [[...text], Math.max(3, Math.floor(width / LETTER_WIDTH))];
  const tail = Math.ceil(most / 3);
  return letters.length > most
    ? `${letters.slice(0, most - tail - 1).join("")}…${letters.slice(-tail).join("")}`
    : text;
}

/** @param {Box} box @param {string | undefined} vhost */
function linkOf({ kind, name, item, exists }, vhost) {
  if (!exists || vhost === undefined) return undefined;
  if (kind !== "consumer") return address([`${kind}s`, vhost, name]);
  return address(item.channel_details ? ["connections", item.channel_details.connection_name] : ["consumers"]);
}

/** @param {Box} box @param {Picture} picture */
function drawBox(box, picture) {
  const { x, y, width, height } = picture.layout.frame(box);
  const { state, content } = FACES[box.kind](box, picture);
  // What is known only from events is faint until its first message, since it may not have been there before.
  const isToCome =
    !box.exists && !box.item.name && !box.item.consumer_tag && (box.firstUse ?? 0) > picture.timeline.now;
  const name = exchangeName(box.name);
  const room = (width - 2 * PADDING) * (picture.layout.isCompact ? 1.8 : 1);
  return svg(
    `a.box.${box.kind}.${state}.${box.isLit ? "lit" : ""}.${isToCome ? "to-come" : ""}`,
    { href: linkOf(box, picture.vhost) },
    svg("title", {}, `${box.kind} ${name}`),
    svg("rect.frame", { x, y, width, height, rx: box.kind === "exchange" ? 16 : 8 }),
    svg(
      "foreignObject",
      { x, y, width, height },
      html("div.face", {}, html("div.name", {}, shortened(name, room)), content),
    ),
    hasGap(box, picture) &&
      svg("text.gap", { x: x + width, y: y + height + 13, "text-anchor": "end" }, "⋯ dots left out"),
  );
}

/** @param {Wire} wire */
const wireSelector = ({ isLit, isFallback }) => `g.wire.${isLit ? "lit" : ""}.${isFallback ? "fallback" : ""}`;

/** @param {Wire} wire @param {Picture} picture */
function drawWire(wire, { layout }) {
  const [start, ...rest] = layout.curve(wire.from, wire.to);
  const [cx, cy] = rest[2];
  return svg(
    wireSelector(wire),
    {},
    svg("path", { d: `M${start}C${rest.join(" ")}` }),
    svg("circle", { cx, cy, r: 3.5 }),
  );
}

/** @param {Wire} wire @param {Picture} picture */
function drawLabel(wire, { graph, layout }) {
  const { exchange, queue } = layout.columns;
  const gap = queue.x - exchange.x - exchange.width;
  const to = layout.frame(wire.to);
  const rivals = graph.wires.filter((other) => other.to === wire.to && other.labels.size);
  const [x, y] = pointOn(layout.curve(wire.from, wire.to), wire.from.kind === "queue" ? 0.68 : 0.5);
  let [place, room] = [
    { x, y: y + 4, "text-anchor": "middle" },
    wire.to.kind === "queue" || wire.from.kind === "queue" ? gap - 8 : 2 * x,
  ];
  if (wire.to.kind === "queue" && layout.isCompact) {
    // There is no room along the wires, so the keys share the space above their queue.
    room = (layout.width - queue.x) / rivals.length;
    place = { x: queue.x + rivals.indexOf(wire) * room, y: to.y - 5, "text-anchor": "start" };
  } else if (wire.to.kind === "queue" && rivals.length === 1) {
    // Wires from one exchange run close together, so a queue's only key is written where its wire ends.
    place = {
      x: queue.x - 8,
      y: to.middle + (layout.frame(wire.from).middle < to.middle ? 17 : -8),
      "text-anchor": "end",
    };
  }
  const label = [...wire.labels].map(visible).join(", ");
  const text = shortened(label, room);
  if (wire.isFallback && text !== label) return undefined;
  return svg(wireSelector(wire), {}, svg("title", {}, label), svg("text", place, text));
}

/** @param {Picture} picture @param {Element} traffic The layer for the dots. */
export function drawDiagram(picture, traffic) {
  const { graph, layout } = picture;
  const { width, height } = layout;
  const boxes = KINDS.flatMap((kind) => graph.boxesOf(kind));
  return svg(
    "svg.diagram",
    { viewBox: `0 0 ${width} ${height}`, width, role: "group", "aria-label": "Exchanges, queues and consumers" },
    KINDS.map((kind) => svg("text.column", { x: layout.columns[kind].x, y: 22 }, `${kind}s`)),
    svg(
      "g",
      {},
      graph.wires.map((wire) => drawWire(wire, picture)),
    ),
    svg(
      "g",
      {},
      graph.wires.filter(({ labels }) => labels.size).map((wire) => drawLabel(wire, picture)),
    ),
    svg(
      "g",
      {},
      boxes.map((box) => drawBox(box, picture)),
    ),
    traffic,
  );
}
