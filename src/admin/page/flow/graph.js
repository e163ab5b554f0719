// Turns what the survey found into boxes and the wires between them. Where they go is the layout's concern.

/** @typedef {import("../api.js").Item} Item */
/** @typedef {"exchange" | "queue" | "consumer"} Kind */
/** @typedef {{id: string, kind: Kind, item: Item, isLit: boolean, y: number}} Box */
/** @typedef {{from: Box, to: Box, labels: Set<string>, isAside: boolean, isLit: boolean}} Wire */

const MOST_EXCHANGES = 14;
const MOST_CONSUMERS = 20;
const LEAST_CONSUMERS_EACH = 3;

/** @param {Kind} kind @param {unknown[]} names */
export const idOf = (kind, ...names) => JSON.stringify([kind, ...names]);

export class Graph {
  /** @type {Map<string, Box>} */
  boxes = new Map();
  /** @type {Map<string, Wire>} */
  wires = new Map();

  /** @param {Item[]} exchanges All that are known. Only those that get a wire are drawn. */
  constructor(exchanges) {
    this.exchanges = exchanges;
  }

  /** @param {Kind} kind */
  boxesOf = (kind) => [...this.boxes.values()].filter((box) => box.kind === kind);

  /** @param {string} name */
  queue = (name) => this.boxes.get(idOf("queue", name));

  /** @param {string} name */
  exchange = (name) => this.boxes.get(idOf("exchange", name));

  /** @param {Box} queue */
  consumersOf = (queue) =>
    [...this.wires.values()].filter(({ from, to }) => from === queue && to.kind === "consumer").map(({ to }) => to);

  /** @param {Box | undefined} from @param {Box | undefined} to */
  wire = (from, to) => from && to && this.wires.get(from.id + to.id);

  /** @param {Kind} kind @param {string} id @param {Item} item */
  #box(kind, id, item) {
    const box = this.boxes.get(id) ?? { id, kind, item, isLit: false, y: 0 };
    this.boxes.set(id, box);
    return box;
  }

  /**
   * Adds nothing once the column is full.
   * @param {string} name
   */
  #addExchange(name) {
    if (this.boxesOf("exchange").length >= MOST_EXCHANGES) return this.exchange(name);
    return this.#box("exchange", idOf("exchange", name), this.exchanges.find((each) => each.name === name) ?? { name });
  }

  /**
   * An aside is a way that a message takes only when the usual one fails.
   * @param {Box | undefined} from
   * @param {Box | undefined} to
   */
  #join(from, to, label = "", isAside = false) {
    if (!from || !to) return undefined;
    const wire = this.wire(from, to) ?? { from, to, labels: new Set(), isAside, isLit: false };
    if (label) wire.labels.add(label);
    this.wires.set(from.id + to.id, wire);
    return wire;
  }

  /** @param {Item[]} queues */
  addQueues(queues) {
    const share = Math.max(LEAST_CONSUMERS_EACH, Math.floor(MOST_CONSUMERS / queues.length));
    for (const queue of queues) {
      const box = this.#box("queue", idOf("queue", queue.name), {
        ...queue,
        hidden: queue.consumer_details.length - share,
      });
      queue.consumer_details.slice(0, share).forEach((/** @type {Item} */ consumer, /** @type {number} */ index) => {
        this.#join(box, this.#box("consumer", idOf("consumer", queue.name, index), consumer));
      });
    }
  }

  /** @param {Item} binding */
  addBinding({ source, destination, destination_type, routing_key }) {
    const to = destination_type === "queue" ? this.queue(destination) : this.exchange(destination);
    // The default exchange's key is the queue's name, which is written beside it anyway.
    if (to) this.#join(this.#addExchange(source), to, source && routing_key);
  }

  addAsides() {
    for (const box of this.boxesOf("queue")) {
      const name =
        box.item.arguments["x-dead-letter-exchange"] ?? box.item.effective_policy_definition?.["dead-letter-exchange"];
      if (name !== undefined) this.#join(box, this.#addExchange(name), "dead letters", true);
    }
    for (const { name, arguments: given } of this.exchanges) {
      const alternate = this.exchange(given?.["alternate-exchange"]);
      if (alternate) this.#join(this.#addExchange(name), alternate, "alternate", true);
    }
  }

  /**
   * Lights the path of a message, adding what is missing of it.
   * @param {string} exchange
   * @param {Item[]} hops
   */
  light(exchange, hops) {
    const start = this.#addExchange(exchange);
    if (start) start.isLit = true;
    for (const { type, exchange, binding_key, destination } of hops) {
      if (type === "delayed") continue;
      const to = type === "queue" ? this.queue(destination) : this.#addExchange(destination);
      const wire = to && this.#join(this.#addExchange(exchange), to, "", type === "alternate");
      if (!wire) continue;
      // Of its keys, a lit wire names only those that matched.
      if (!wire.isLit) wire.labels.clear();
      if (exchange && binding_key !== "") wire.labels.add(binding_key ?? type);
      wire.isLit = wire.from.isLit = wire.to.isLit = true;
    }
    for (const wire of this.wires.values())
      if (wire.to.kind === "consumer") wire.isLit = wire.to.isLit = wire.from.isLit;
  }
}
