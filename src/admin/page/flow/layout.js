// Where boxes stand and wires run: three columns, with each box near what it feeds.

/** @typedef {import("./graph.js").Graph} Graph */
/** @typedef {import("./graph.js").Box} Box */
/** @typedef {[x: number, y: number]} Point */
/** @typedef {[Point, Point, Point, Point]} Curve A cubic Bézier curve. */

const WIDE = { exchange: { x: 70, width: 160 }, queue: { x: 470, width: 220 }, consumer: { x: 830, width: 220 } };
const NARROW = { exchange: { x: 36, width: 94 }, queue: { x: 200, width: 154 }, consumer: { x: 378, width: 136 } };
const narrowScreen = matchMedia("(width < 800px)");

export const columns = () => (narrowScreen.matches ? NARROW : WIDE);
export const HEIGHTS = { exchange: 50, queue: 72, consumer: 48 };
const TOP = 36;
const CONSUMER_PITCH = HEIGHTS.consumer + 8;
const EXCHANGE_PITCH = HEIGHTS.exchange + 22;
const QUEUE_GAP = 18;

/**
 * Sets the `y` of each box's middle, and returns the height of the whole.
 * @param {Graph} graph
 */
export function arrange(graph) {
  let bottom = TOP;
  for (const queue of graph.boxesOf("queue")) {
    const consumers = graph.consumersOf(queue);
    const height = Math.max(HEIGHTS.queue, consumers.length * CONSUMER_PITCH);
    queue.y = bottom + height / 2;
    consumers.forEach((box, index) => (box.y = queue.y + (index - (consumers.length - 1) / 2) * CONSUMER_PITCH));
    bottom += height + QUEUE_GAP;
  }

  // Exchanges were added from the queues upstream, so what one feeds has its place by its turn.
  const exchanges = graph.boxesOf("exchange");
  for (const box of exchanges) {
    const fed = [...graph.wires.values()].filter(({ from, to }) => from === box && to.y).map(({ to }) => to.y);
    box.y = fed.length ? fed.reduce((sum, y) => sum + y) / fed.length : bottom;
  }
  let highest = TOP + HEIGHTS.exchange / 2;
  for (const box of exchanges.sort((one, other) => one.y - other.y)) {
    box.y = Math.max(box.y, highest);
    highest = box.y + EXCHANGE_PITCH;
  }
  return Math.max(bottom, highest - EXCHANGE_PITCH / 2);
}

/** @param {Box} box @returns {Point} */
const left = (box) => [columns()[box.kind].x, box.y];

/** @param {Box} box @returns {Point} */
const right = (box) => [columns()[box.kind].x + columns()[box.kind].width, box.y];

/** @param {Point} start @param {Point} end @returns {Curve} */
function between(start, end) {
  const middle = (start[0] + end[0]) / 2;
  return [start, [middle, start[1]], [middle, end[1]], end];
}

/** @param {import("./graph.js").Wire} wire @returns {Curve} */
export function curveOf({ from, to }) {
  if (to.kind !== "exchange") return between(right(from), left(to));
  if (from.kind === "queue") return between([left(from)[0], from.y + 20], [right(to)[0], to.y + 14]);
  const bend = left(from)[0] / 3;
  return [left(from), [bend, from.y], [bend, to.y], left(to)];
}

/**
 * From outside into an exchange.
 * @param {Box} box
 */
export const inlet = (box) => between([0, box.y], left(box));

/**
 * Out of a box, to nowhere.
 * @param {Box} box
 */
export const outlet = (box) => between(right(box), [right(box)[0] + 60, box.y + 36]);

/** @param {Curve} curve @param {number} part From 0 to 1. @returns {Point} */
export function pointOn(curve, part) {
  const rest = 1 - part;
  const weights = [rest ** 3, 3 * rest ** 2 * part, 3 * rest * part ** 2, part ** 3];
  /** @param {0 | 1} axis */
  const along = (axis) => curve.reduce((sum, point, index) => sum + point[axis] * weights[index], 0);
  return [along(0), along(1)];
}
