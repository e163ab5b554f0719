// What each box of the diagram says, at the point that the player has reached.

import { PASSED_OVER, whyIdle } from "../consumers.js";
import { html } from "../ui/dom.js";
import { compact, count } from "../ui/format.js";

/** @typedef {import("./graph.js").Box} Box */
/**
 * @typedef {object} Picture
 * @property {import("./graph.js").Graph} graph
 * @property {import("./layout.js").Layout} layout
 * @property {import("./timeline.js").Timeline} timeline
 * @property {string | undefined} vhost
 */
/** @typedef {{state: string, content: import("../ui/dom.js").Child}} Face `state` is a class: `gone`, `full` or none. */

const SLOTS = 20;
const DIRECT_REPLY_TO = "amq.rabbitmq.reply-to";

/** @param {string} text */
const note = (text) => html("div.note", {}, text);

/** @param {number} length @param {(index: number) => string} toneOf */
const slots = (length, toneOf) =>
  html(
    "div.slots",
    {},
    Array.from({ length }, (_, index) => html(`span.slot.${toneOf(index)}`)),
  );

/** @param {Box} box @param {Picture} picture */
export const hasGap = (box, { timeline }) => (box.gapUntil ?? 0) > timeline.now;

/** @param {Box} box @param {Picture} picture */
const isMoving = (box, { timeline }) => timeline.moves.some(({ from, to }) => from === box || to === box);

/** @param {Box} box @param {Picture} picture */
const hasGone = ({ exists, returnsAt, lastUse = 0 }, { timeline }) => !exists && timeline.now >= (returnsAt ?? lastUse);

/** @param {Box} exchange @param {Picture} picture @returns {Face} */
function exchangeFace(exchange, picture) {
  if (!exchange.hasExisted) return { state: "gone", content: note("does not exist") };
  if (hasGone(exchange, picture)) return { state: "gone", content: note("deleted") };
  const { type = "exchange", messages_delayed: delayed } = exchange.item;
  return { state: "", content: note(delayed ? `${compact(delayed)} delayed` : type) };
}

/**
 * The head of the queue is on the right, where messages leave.
 * @param {Box} queue @param {Picture} picture @returns {Face}
 */
function queueFace(queue, picture) {
  if (queue.name.startsWith(DIRECT_REPLY_TO)) return { state: "", content: note("direct reply: not a real queue") };
  if (hasGone(queue, picture)) return { state: "gone", content: note("deleted") };
  const { ready, unacked } = picture.timeline.countsOf(queue, hasGap(queue, picture));
  const length = picture.layout.isCompact ? SLOTS / 2 : SLOTS;
  const counts = [html("span", {}, `${compact(ready)} ready ·`), " ", html("span", {}, `${compact(unacked)} unacked`)];
  return {
    state: "",
    content: [slots(length, (index) => (length - index <= ready ? "ready" : "")), html("div.note", {}, counts)],
  };
}

/**
 * Why a consumer that has room is not being sent anything.
 * @param {Box} consumer @param {Box} queue @param {Picture} picture
 */
function whyNothingComes(consumer, queue, picture) {
  if (hasGap(queue, picture) || isMoving(consumer, picture)) return undefined;
  if (queue.item.state && queue.item.state !== "running") return `queue is ${queue.item.state}`;
  const priorityOf = (/** @type {Box} */ { item }) => item.arguments?.["x-priority"] ?? 0;
  const outranks = (/** @type {Box} */ other) =>
    other.exists && priorityOf(other) > priorityOf(consumer) && !whyIdle(other.item);
  if (!queue.counts.ready)
    return picture.graph.targetsOf(queue, "consumer").some(outranks) ? "has lower priority" : "nothing is ready";
  // The broker hands a ready message to a consumer with room at once, unless its socket is backed up.
  return isMoving(queue, picture) ? undefined : PASSED_OVER.output;
}

/**
 * A prefetch window wider than the row is drawn to scale.
 * @param {Box} consumer @param {Picture} picture @returns {Face}
 */
function consumerFace(consumer, picture) {
  const { item, standsFor } = consumer;
  const { graph, timeline } = picture;
  if (standsFor)
    return { state: "", content: note(standsFor === "get" ? "fetched on request" : `${count(item.count)} more`) };
  const queue = graph.wires.find(({ to }) => to === consumer)?.from ?? consumer;
  if (hasGone(consumer, picture)) return { state: "gone", content: note("gone") };

  const held = timeline.countsOf(consumer, hasGap(queue, picture)).unacked;
  const blocked = whyIdle({ ...item, messages_unacknowledged: held });
  const reason = blocked ?? whyNothingComes(consumer, queue, picture);
  const shared = item.channel_details?.global_prefetch_count;
  const limit = item.prefetch_count || shared;
  const length = Math.min(limit || SLOTS, picture.layout.isCompact ? SLOTS / 2 : SLOTS);
  const filled = limit ? (held * length) / limit : held;
  const size = item.prefetch_count ? compact(limit) : shared ? `${compact(shared)} shared` : "∞";
  const usage = item.prefetch_count === undefined ? `${compact(held)} unacked` : `${compact(held)} of ${size}`;
  const window = item.ack_required
    ? [slots(length, (index) => (index < filled ? "unacked" : "")), note(usage)]
    : note("auto-ack");
  return {
    state: blocked && item.active !== false ? "full" : "",
    content: [html("div.window", {}, window), reason && html("div.reason", {}, reason)],
  };
}

export const FACES = { exchange: exchangeFace, queue: queueFace, consumer: consumerFace };
