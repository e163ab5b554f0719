// Where boxes stand and wires run: three columns that share the width, with each box near what it feeds.

/** @typedef {import("./graph.js").Box} Box */
/** @typedef {[x: number, y: number]} Point */
/** @typedef {[Point, Point, Point, Point]} Curve A cubic Bézier curve. */

const NARROWEST = 340;
const WIDEST = 1240;
/** In a diagram narrower than this, names and notes take two lines. */
const COMPACT_BELOW = 720;
const HEIGHTS = { exchange: 52, queue: 74, consumer: 70 };
const COMPACT_HEIGHTS = { exchange: 74, queue: 104, consumer: 100 };
const TOP = 48;
const CONSUMER_GAP = 8;
const GAP = 28;

/** @param {number} least @param {number} value @param {number} most */
const clamp = (least, value, most) => Math.round(Math.min(most, Math.max(least, value)));

/** @param {Point} start @param {Point} end @returns {Curve} */
function between(start, end) {
  const middle = (start[0] + end[0]) / 2;
  return [start, [middle, start[1]], [middle, end[1]], end];
}

export class Layout {
  /** @type {Map<Box, number>} The height at which each box has its middle. */
  #middles = new Map();

  /** @param {import("./graph.js").Graph} graph @param {number} available */
  constructor(graph, available) {
    const width = (this.width = clamp(NARROWEST, available, WIDEST));
    this.isCompact = width < COMPACT_BELOW;
    this.heights = this.isCompact ? COMPACT_HEIGHTS : HEIGHTS;
    const exchange = { x: clamp(18, width * 0.05, 64), width: clamp(78, width * 0.17, 180) };
    const [queueWidth, consumerWidth] = [clamp(102, width * 0.25, 230), clamp(102, width * 0.26, 240)];
    const consumer = { x: width - consumerWidth - clamp(6, width * 0.015, 16), width: consumerWidth };
    const spare = consumer.x - exchange.x - exchange.width - queueWidth;
    this.columns = {
      exchange,
      queue: { x: Math.round(consumer.x - queueWidth - spare * 0.35), width: queueWidth },
      consumer,
    };
    this.height = Math.max(this.#placeQueues(graph), this.#placeExchanges(graph));
  }

  /**
   * Returns the height that they take.
   * @param {import("./graph.js").Graph} graph
   */
  #placeQueues(graph) {
    const pitch = this.heights.consumer + CONSUMER_GAP;
    let top = TOP;
    for (const queue of graph.boxesOf("queue")) {
      const consumers = graph.targetsOf(queue, "consumer");
      const height = Math.max(this.heights.queue, consumers.length * pitch - CONSUMER_GAP);
      this.#middles.set(queue, top + height / 2);
      consumers.forEach((box, index) =>
        this.#middles.set(box, top + height / 2 + (index - (consumers.length - 1) / 2) * pitch),
      );
      top += height + GAP;
    }
    return top;
  }

  /**
   * Each stands level with what it feeds, or failing that with what feeds it, and moves down if that place is taken.
   * @param {import("./graph.js").Graph} graph
   */
  #placeExchanges(graph) {
    const exchanges = graph.boxesOf("exchange");
    for (const box of exchanges) {
      const fed = graph.wires.flatMap(({ from, to }) => (from === box && this.#middles.get(to)) || []);
      const feeding = graph.wires.flatMap(({ from, to }) => (to === box && this.#middles.get(from)) || []);
      const levels = fed.length ? fed : feeding.map((y) => y + 1);
      this.#middles.set(box, levels.reduce((sum, y) => sum + y, 0) / levels.length || 0);
    }
    let top = TOP;
    for (const box of exchanges.sort((one, other) => this.frame(one).middle - this.frame(other).middle)) {
      const middle = Math.max(this.frame(box).middle, top + this.heights.exchange / 2);
      this.#middles.set(box, middle);
      top = middle + this.heights.exchange / 2 + GAP;
    }
    return top;
  }

  /** @param {Box} box */
  frame(box) {
    const [{ x, width }, height, middle] = [
      this.columns[box.kind],
      this.heights[box.kind],
      this.#middles.get(box) ?? 0,
    ];
    return { x, y: middle - height / 2, width, height, middle, right: x + width };
  }

  /**
   * An ack of a message that was delivered before the view opened comes from the consumers, but from none in particular.
   * @param {import("./timeline.js").Move} move
   */
  pathOf({ from, to, isBack }) {
    if (to || !from || !isBack) return this.curve(from, to);
    const { right, middle } = this.frame(from);
    return between([right, middle], [this.columns.consumer.x, middle]);
  }

  /**
   * With no `from` it comes in from the left edge, and with no `to` it falls off.
   * @param {Box | undefined} from
   * @param {Box | undefined} to
   * @returns {Curve}
   */
  curve(from, to) {
    const [start, end] = [from && this.frame(from), to && this.frame(to)];
    if (!start) return between([0, end?.middle ?? 0], [end?.x ?? 0, end?.middle ?? 0]);
    if (!end)
      return between(
        [start.right, start.middle],
        [start.right + clamp(10, this.width * 0.03, 40), start.y + start.height + 14],
      );
    if (to?.kind !== "exchange") return between([start.right, start.middle], [end.x, end.middle]);
    if (from?.kind === "queue") return between([start.x, start.middle + 20], [end.right, end.middle + 14]);
    const bend = start.x / 4;
    return [
      [start.x, start.middle],
      [bend, start.middle],
      [bend, end.middle],
      [end.x, end.middle],
    ];
  }
}

/** @param {Curve} curve @param {number} part From 0 to 1. @returns {Point} */
export function pointOn(curve, part) {
  const rest = 1 - part;
  const weights = [rest ** 3, 3 * rest ** 2 * part, 3 * rest * part ** 2, part ** 3];
  /** @param {0 | 1} axis */
  const along = (axis) => curve.reduce((sum, point, index) => sum + point[axis] * weights[index], 0);
  return [along(0), along(1)];
}
