// Asks the broker for the part of a vhost that fits in one diagram: a few queues, and what is joined to them.

import { exchangePath, get, orNothing, path } from "../api.js";

/** @typedef {import("../api.js").Item} Item */

const MOST_EXCHANGES = 12;
const MOST_LISTED_EXCHANGES = 500;
const TOPOLOGY_LIFE_MILLISECONDS = 5000;
/** A consumer that has gone is drawn a little longer, so that its messages can be seen to return. */
const FAREWELL_MILLISECONDS = 5000;

export class Survey {
  /** @type {Map<string, Promise<any>>} */
  #topology = new Map();
  #topologyTime = 0;
  /** @type {Map<string, Item[]>} By queue. */
  #consumers = new Map();

  /** @param {string} vhost */
  constructor(vhost) {
    this.vhost = vhost;
  }

  /**
   * Bindings and exchanges seldom change, so they are asked for less often.
   * @param {string} target
   * @param {Item} [query]
   */
  #getSeldom(target, query) {
    if (performance.now() - this.#topologyTime > TOPOLOGY_LIFE_MILLISECONDS) {
      this.#topology.clear();
      this.#topologyTime = performance.now();
    }
    if (!this.#topology.has(target)) this.#topology.set(target, get(target, query).catch(orNothing));
    return this.#topology.get(target);
  }

  /** @returns {Promise<Item[]>} */
  async exchanges() {
    const query = { page: 1, page_size: MOST_LISTED_EXCHANGES, columns: "name,type,internal,arguments" };
    return (await this.#getSeldom(path("exchanges", this.vhost), query))?.items ?? [];
  }

  /**
   * Each with its `bindings`, and its `consumer_details` including those just gone.
   * @param {string[]} names
   */
  async queues(names) {
    const loading = names.filter(isAddressable).map(async (name) => {
      const target = path("queues", this.vhost, name);
      const [queue, bindings] = await Promise.all([
        get(target).catch(orNothing),
        this.#getSeldom(`${target}/bindings`),
      ]);
      return queue ? [{ ...queue, bindings: bindings ?? [], consumer_details: this.#withDeparted(queue) }] : [];
    });
    /** @type {Item[]} */
    const queues = (await Promise.all(loading)).flat();
    this.#consumers = new Map(queues.map((queue) => [queue.name, queue.consumer_details]));
    return queues;
  }

  /**
   * Keeps each consumer in its place.
   * @param {Item} queue
   */
  #withDeparted(queue) {
    /** @param {Item} consumer */
    const identity = (consumer) => `${consumer.channel_details.name} ${consumer.consumer_tag}`;
    const now = performance.now();
    /** @type {Map<string, Item>} */
    const all = new Map();
    for (const earlier of this.#consumers.get(queue.name) ?? []) {
      const goneAt = earlier.goneAt ?? now;
      if (now - goneAt < FAREWELL_MILLISECONDS) all.set(identity(earlier), { ...earlier, goneAt });
    }
    for (const consumer of queue.consumer_details) all.set(identity(consumer), consumer);
    return [...all.values()];
  }

  /**
   * The bindings that lead from other exchanges to these, and so on upstream.
   * @param {string[]} names
   */
  async upstreamOf(names) {
    const seen = new Set(names.filter((name) => name && isAddressable(name)));
    /** @type {Item[]} */
    const bindings = [];
    let visits = 0;
    for (const name of seen) {
      if (++visits > MOST_EXCHANGES) break;
      /** @type {Item[]} */
      const found = (await this.#getSeldom(exchangePath(this.vhost, name, "bindings", "destination"))) ?? [];
      bindings.push(...found);
      for (const { source } of found) if (isAddressable(source)) seen.add(source);
    }
    return bindings;
  }
}

/** @param {string} name */
const isAddressable = (name) => name !== "." && name !== "..";
