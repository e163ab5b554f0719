// Asks the broker for the part of a vhost that fits in one diagram.

import { exchangePath, get, orNothing, path } from "../api.js";
import { settingOf } from "./graph.js";

/** @typedef {import("../api.js").Item} Item */

const MOST_EXCHANGES = 14;
const MOST_RELATED_QUEUES = 16;
const LONGEST_LIST = { page: 1, page_size: 500 };
const CACHE_LIFE_MILLISECONDS = 2500;

/** @param {string} name */
const isAddressable = (name) => name !== "." && name !== "..";

export class TopologyLoader {
  /** @type {Map<string, Promise<any>>} */
  #cache = new Map();
  #cacheExpires = 0;

  /** @param {string} vhost */
  constructor(vhost) {
    this.vhost = vhost;
  }

  /**
   * Bindings and exchanges seldom change, so they are asked for less often than counts.
   * @param {string} target
   * @param {Item} [query]
   */
  #getCached(target, query) {
    if (performance.now() >= this.#cacheExpires) {
      this.#cache.clear();
      this.#cacheExpires = performance.now() + CACHE_LIFE_MILLISECONDS;
    }
    const key = JSON.stringify([target, query]);
    if (!this.#cache.has(key)) this.#cache.set(key, get(target, query).catch(orNothing));
    return this.#cache.get(key);
  }

  /** @param {string} target @param {Item} [query] @returns {Promise<Item[]>} */
  async #list(target, query) {
    return (await this.#getCached(target, { ...LONGEST_LIST, ...query }))?.items ?? [];
  }

  exchanges = () => this.#list(path("exchanges", this.vhost), { columns: "name,type,internal,arguments" });

  /** @param {string} name @returns {Promise<Item | undefined>} */
  async #exchange(name) {
    const listed = (await this.exchanges()).find((exchange) => exchange.name === name);
    return listed ?? (isAddressable(name) ? this.#getCached(exchangePath(this.vhost, name)) : { name });
  }

  /** @param {string} name @returns {Promise<Item | undefined>} Without its counts. */
  queueSettings = async (name) =>
    isAddressable(name)
      ? this.#getCached(path("queues", this.vhost, name), { columns: "name,arguments,effective_policy_definition" })
      : { name };

  /** @param {string} queue */
  #bindingsOf = async (queue) =>
    isAddressable(queue) ? this.#list(path("queues", this.vhost, queue, "bindings")) : [];

  /** @param {string} exchange @param {"source" | "destination"} role */
  #bindingsWith = async (exchange, role) =>
    exchange && isAddressable(exchange) ? this.#list(exchangePath(this.vhost, exchange, "bindings", role)) : [];

  /**
   * These exchanges, and all that can pass a message to them, with the bindings in between.
   * @param {string[]} names
   */
  async #upstreamOf(names) {
    const found = new Set(names);
    /** @type {Item[]} */
    const bindings = [];
    let visits = 0;
    for (const name of found) {
      if (++visits > MOST_EXCHANGES) break;
      bindings.push(...(await this.#bindingsWith(name, "destination")));
      for (const { source } of bindings) found.add(source);
      for (const other of await this.exchanges())
        if (other.arguments["alternate-exchange"] === name) found.add(other.name);
    }
    return { names: [...found].slice(0, MOST_EXCHANGES), bindings };
  }

  /**
   * The queues that the dead letters of this one can reach.
   * @param {string} name
   */
  async #deadLetterTargets(name) {
    const queue = (await this.queueSettings(name)) ?? {};
    const [first, key] = [settingOf(queue, "dead-letter-exchange"), settingOf(queue, "dead-letter-routing-key")];
    const targets = first === "" && key ? [key] : [];
    const exchanges = new Set(first ? [first] : []);
    let visits = 0;
    for (const each of exchanges) {
      if (++visits > MOST_EXCHANGES) break;
      const exchange = await this.#exchange(each);
      for (const { routing_key, destination, destination_type } of await this.#bindingsWith(each, "source")) {
        if (exchange?.type === "direct" && key !== undefined && routing_key !== key) continue;
        if (destination_type === "queue") targets.push(destination);
        else exchanges.add(destination);
      }
      const alternate = exchange?.arguments?.["alternate-exchange"];
      if (alternate) exchanges.add(alternate);
    }
    return targets;
  }

  /**
   * The queues whose dead letters can reach this one.
   * @param {string} name
   */
  async #deadLetterSources(name) {
    /** @param {string} setting @param {string} value */
    const queuesWith = async (setting, value) => {
      const search_in = `arguments.x-${setting},effective_policy_definition.${setting}`;
      const query = { name: value, search_in, columns: "name,arguments,effective_policy_definition" };
      return (await this.#list(path("queues", this.vhost), query)).filter(
        (queue) => settingOf(queue, setting) === value,
      );
    };
    const feeding = (await this.#bindingsOf(name)).map(({ source }) => source).filter(Boolean);
    const lists = (await this.#upstreamOf(feeding)).names.map((exchange) =>
      queuesWith("dead-letter-exchange", exchange),
    );
    const candidates = (await Promise.all([...lists, queuesWith("dead-letter-routing-key", name)])).flat();
    const names = [...new Set(candidates.map((queue) => queue.name))].slice(0, 2 * MOST_RELATED_QUEUES);
    const targets = await Promise.all(names.map((candidate) => this.#deadLetterTargets(candidate)));
    return names.filter((_, index) => targets[index].includes(name));
  }

  /**
   * A queue, and the queues that are downstream and upstream of it.
   * @param {string} name
   */
  async relatedTo(name) {
    /** @param {(name: string) => Promise<string[]>} neighboursOf */
    async function reach(neighboursOf) {
      const found = new Set([name]);
      for (const each of found) {
        if (found.size > MOST_RELATED_QUEUES) break;
        for (const neighbour of await neighboursOf(each)) found.add(neighbour);
      }
      return [...found];
    }
    const downstream = await reach((each) => this.#deadLetterTargets(each));
    const all = [...new Set([...downstream, ...(await reach((each) => this.#deadLetterSources(each)))])];
    return { names: all.slice(0, MOST_RELATED_QUEUES), isComplete: all.length <= MOST_RELATED_QUEUES };
  }

  /**
   * Leaves out what does not exist.
   * @param {string[]} queueNames
   * @param {string[]} exchangeNames Wanted even if they feed none of the queues.
   * @returns {Promise<import("./graph.js").Topology>}
   */
  async load(queueNames, exchangeNames) {
    const loading = queueNames
      .filter(isAddressable)
      .map((name) => get(path("queues", this.vhost, name)).catch(orNothing));
    const queues = (await Promise.all(loading)).filter(Boolean);
    const direct = (await Promise.all(queues.map(({ name }) => this.#bindingsOf(name)))).flat();
    const upstream = await this.#upstreamOf(direct.map(({ source }) => source));
    const deadLetterExchanges = queues.flatMap((queue) => settingOf(queue, "dead-letter-exchange") ?? []);
    /** @param {string[]} names @returns {Promise<Item[]>} */
    const existing = async (names) =>
      (await Promise.all([...new Set(names)].map((name) => this.#exchange(name)))).flatMap((found) => found ?? []);
    const named = await existing([...upstream.names, ...deadLetterExchanges, ...exchangeNames]);
    const alternates = await existing(named.flatMap((exchange) => exchange.arguments?.["alternate-exchange"] ?? []));
    const exchanges = [...named, ...alternates, ...(await this.exchanges())];
    return { queues, exchanges, bindings: [...direct, ...upstream.bindings] };
  }
}
