// The boxes of the diagram and the wires between them.
//
// They come from two places: snapshots of the topology, and events, which may name things that are gone by the next
// snapshot. Whatever a snapshot lacks stays until `keepUntil`, so that its messages can still be seen.

/** @typedef {import("../api.js").Item} Item */
/** @typedef {"exchange" | "queue" | "consumer"} Kind */
/**
 * @typedef {object} Topology Each list is as the HTTP API gives it.
 * @property {Item[]} queues With their `consumer_details`. All are drawn.
 * @property {Item[]} exchanges All that are known to exist. Only those with a wire or a message are drawn.
 * @property {Item[]} bindings
 * @property {{exchange: string, hops: Item[]}} [highlight] A route to light up.
 */
/**
 * @typedef {object} Box
 * @property {Kind} kind
 * @property {string} name
 * @property {Item} item What the latest snapshot that had it said.
 * @property {{ready: number, unacked: number}} counts As they will be once every known event has been played.
 * @property {boolean} exists Whether the latest snapshot has it.
 * @property {boolean} isListed Whether that snapshot alone is reason to draw it.
 * @property {boolean} hasExisted False for a dead-letter or alternate exchange that is only a name.
 * @property {boolean} isLit
 * @property {number} order
 * @property {number} keepUntil Like all times here, on the player's clock.
 * @property {number} [firstUse]
 * @property {number} [lastUse]
 * @property {number} [returnsAt] When a consumer starts to return its messages, if that is the last that it does.
 * @property {number} [gapUntil] Until then, some of its events count as missing.
 * @property {"get" | "others"} [standsFor] It is not one consumer, but `basic.get`, or those that did not fit.
 */
/** @typedef {{from: Box, to: Box, labels: Set<string>, isFallback: boolean, isListed: boolean, isLit: boolean, keepUntil: number}} Wire */

export const LINGER_MILLISECONDS = 8000;
const MOST_EXCHANGES = 20;
const MOST_CONSUMERS = 20;
const LEAST_CONSUMERS_EACH = 3;

/** @param {Item} queue @param {string} name As a policy spells it. */
export const settingOf = (queue, name) => queue.arguments?.[`x-${name}`] ?? queue.effective_policy_definition?.[name];

export class Graph {
  /** @type {Map<string, Box>} */
  #boxes = new Map();
  /** @type {Wire[]} */
  wires = [];
  /** @type {Map<string, Item>} */
  #exchanges = new Map();
  #consumersEach = MOST_CONSUMERS;

  /** @param {Kind} kind */
  boxesOf = (kind) =>
    [...this.#boxes.values()].filter((box) => box.kind === kind).sort((one, other) => one.order - other.order);

  /** @param {Kind} kind */
  namesOf = (kind) => this.boxesOf(kind).map(({ name }) => name);

  /** @param {Kind} kind @param {string} name @param {unknown[]} owners What else identifies a consumer. */
  find = (kind, name, ...owners) => this.#boxes.get(JSON.stringify([kind, name, ...owners]));

  /** @param {Box} box @param {Kind} kind */
  targetsOf = (box, kind) => this.wires.filter(({ from, to }) => from === box && to.kind === kind).map(({ to }) => to);

  /** @param {Kind} kind @param {string} name @param {unknown[]} owners @returns {Box} */
  #findOrAdd(kind, name, ...owners) {
    const state = { exists: false, isListed: false, hasExisted: kind !== "exchange", isLit: false };
    const box = this.find(kind, name, ...owners) ?? {
      ...{ kind, name, item: {}, counts: { ready: 0, unacked: 0 }, order: Number.MAX_VALUE, keepUntil: 0 },
      ...state,
    };
    this.#boxes.set(JSON.stringify([kind, name, ...owners]), box);
    return box;
  }

  /** @param {string} name */
  queue = (name) => this.#findOrAdd("queue", name);

  /**
   * Adds nothing once the column is full.
   * @param {string} name
   */
  exchange(name) {
    if (!this.find("exchange", name) && this.boxesOf("exchange").length >= MOST_EXCHANGES) return undefined;
    const [box, item] = [this.#findOrAdd("exchange", name), this.#exchanges.get(name)];
    return item ? Object.assign(box, { item, exists: true, hasExisted: true }) : box;
  }

  /**
   * A tag is unique only on its channel. An event does not name the channel once that has closed.
   * @param {Box} queue
   * @param {string | undefined} tag None for `basic.get`.
   * @param {string} [connection]
   * @param {number} [channel]
   */
  consumer(queue, tag, connection, channel) {
    const siblings = this.targetsOf(queue, "consumer");
    const namesakes = channel === undefined ? siblings.filter(({ name }) => name === tag) : [];
    const known =
      this.find("consumer", tag ?? "", queue.name, connection, channel) ??
      namesakes.find(({ exists }) => !exists) ??
      namesakes[0];
    if (tag && known) return known;
    const isCrowded = siblings.filter(({ standsFor }) => !standsFor).length >= this.#consumersEach;
    const box =
      tag && !isCrowded
        ? this.#findOrAdd("consumer", tag, queue.name, connection, channel)
        : Object.assign(this.#findOrAdd("consumer", tag ? "Other consumers" : "basic.get", queue.name), {
            standsFor: tag ? "others" : "get",
          });
    this.join(queue, box);
    return box;
  }

  /**
   * A fallback is a way that a message takes only when the usual one fails.
   * @param {Box} from
   * @param {Box} to
   */
  join(from, to, isFallback = false) {
    const known = this.wires.find((wire) => wire.from === from && wire.to === to);
    if (known) return known;
    const wire = { from, to, labels: new Set(), isFallback, isListed: false, isLit: false, keepUntil: 0 };
    this.wires.push(wire);
    return wire;
  }

  /** @param {Box | undefined} from @param {Box | undefined} to */
  #list(from, to, label = "", isFallback = false) {
    if (!from || !to) return undefined;
    const wire = this.join(from, to, isFallback);
    if (!wire.isListed) wire.labels.clear();
    if (label) wire.labels.add(label);
    wire.isListed = from.isListed = to.isListed = true;
    return wire;
  }

  /** @param {Topology} topology @param {number} now */
  update({ queues, exchanges, bindings, highlight }, now) {
    this.#exchanges = new Map(exchanges.map((exchange) => [exchange.name, exchange]));
    this.#consumersEach = Math.max(LEAST_CONSUMERS_EACH, Math.floor(MOST_CONSUMERS / (queues.length || 1)));
    const existed = [...this.#boxes.values()].filter(({ exists }) => exists);
    for (const box of this.#boxes.values()) box.exists = box.isListed = box.isLit = false;
    for (const wire of this.wires) wire.isListed = wire.isLit = false;
    for (const name of this.namesOf("exchange")) this.exchange(name);

    const staying = queues.filter(
      (queue) => !queue.isLeaving || (this.find("queue", queue.name)?.keepUntil ?? 0) > now,
    );
    staying.forEach((queue, order) => this.#addQueue(queue, order));
    this.#addBindings(bindings);
    this.#addFallbacks();
    if (highlight) this.#light(highlight);
    for (const box of existed) {
      const hasLeft = queues.some(({ name, isLeaving }) => isLeaving && name === (box.item.queue?.name ?? box.name));
      if (!box.exists && !hasLeft) box.keepUntil = Math.max(box.keepUntil, now + LINGER_MILLISECONDS);
    }
  }

  /** @param {Item} item @param {number} order */
  #addQueue(item, order) {
    /** @param {Box} box @param {Item} item */
    function fill(box, item) {
      const counts = { ready: item.messages_ready ?? 0, unacked: item.messages_unacknowledged ?? 0 };
      return Object.assign(box, { item, counts, exists: true, isListed: true });
    }
    const queue = Object.assign(fill(this.queue(item.name), item), { order });
    for (const consumer of item.consumer_details ?? []) {
      const { connection_name, number } = consumer.channel_details ?? {};
      const box = this.consumer(queue, consumer.consumer_tag, connection_name, number);
      const others = { count: (box.exists ? box.item.count : 0) + 1 };
      this.#list(queue, fill(box, box.standsFor ? others : consumer));
    }
  }

  /**
   * Every queue is bound to the default exchange. That is drawn only if it has no other binding, or is seen to be used.
   * @param {Item[]} bindings
   */
  #addBindings(bindings) {
    const bound = new Set(
      bindings.filter((each) => each.source && each.destination_type === "queue").map((each) => each.destination),
    );
    for (const { source, destination, destination_type: kind, routing_key } of bindings) {
      const to = this.find(kind, destination) ?? (kind === "exchange" ? this.exchange(destination) : undefined);
      if (to?.exists && (source || !bound.has(destination)))
        this.#list(this.exchange(source), to, source && routing_key);
    }
  }

  #addFallbacks() {
    for (const queue of this.boxesOf("queue").filter(({ exists }) => exists)) {
      const name = settingOf(queue.item, "dead-letter-exchange");
      if (name !== undefined) this.#list(queue, this.exchange(name), "dead letters", true);
    }
    const isDrawn = (/** @type {string} */ name) => this.find("exchange", name)?.isListed;
    for (const { name, arguments: given } of this.#exchanges.values()) {
      const alternate = given?.["alternate-exchange"];
      if (alternate === undefined || !(isDrawn(name) || isDrawn(alternate))) continue;
      this.#list(this.exchange(name), this.exchange(alternate), "alternate", true);
    }
  }

  /** @param {{exchange: string, hops: Item[]}} route */
  #light(route) {
    const start = this.exchange(route.exchange);
    if (start) start.isLit = start.isListed = true;
    for (const { type, exchange, binding_key, destination } of route.hops) {
      if (type === "delayed") continue;
      const to = type === "queue" ? this.find("queue", destination) : this.exchange(destination);
      const wire = to && this.#list(this.exchange(exchange), to, "", type === "alternate");
      if (!wire) continue;
      // Of its keys, a lit wire names only those that matched.
      if (!wire.isLit) wire.labels.clear();
      if (exchange && binding_key !== "") wire.labels.add(binding_key ?? type);
      wire.isLit = wire.from.isLit = wire.to.isLit = true;
    }
    for (const wire of this.wires) if (wire.to.kind === "consumer") wire.isLit = wire.to.isLit = wire.from.isLit;
  }

  /**
   * Removes what is neither in the snapshot nor still needed for a message.
   * @param {number} now
   */
  prune(now) {
    const stays = (/** @type {Box | Wire} */ part) => part.isListed || part.keepUntil > now;
    const isByName = (/** @type {Wire} */ { from }) => from.kind === "exchange" && !from.name;
    // A wire lasts as long as a box that has gone from its end.
    this.wires = this.wires.filter(
      (wire) => stays(wire.to) && (isByName(wire) || (stays(wire.from) && (stays(wire) || !wire.to.exists))),
    );
    for (const [id, box] of this.#boxes) {
      const isWired = this.wires.some((wire) => (box.kind === "consumer" ? wire.to : wire.from) === box);
      if (box.kind === "consumer" ? !isWired : !(stays(box) || isWired)) this.#boxes.delete(id);
    }
  }
}
