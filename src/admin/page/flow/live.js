// Feeds a player from the running broker: picks the queues to show, and keeps the events that concern them.

import { path } from "../api.js";
import { loadPage } from "../ui/table.js";
import { groupByRoute } from "./events.js";
import { Feed } from "./feed.js";
import { TopologyLoader } from "./topology.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("./events.js").Group} Group */
/** @typedef {{queue?: string, name?: string, sort?: string, page?: string}} Selection One queue's surroundings, or a page of a search. */

const QUEUES_AT_ONCE = 8;
const MOST_QUEUES = 20;
const MOST_EXCHANGES = 14;
const BUSY_MILLISECONDS = 10_000;

export class LiveSource {
  #feed = new Feed();
  /** @type {Set<string>} Where dead letters were seen to go. */
  #deadLetterQueues = new Set();
  /** @type {Map<string, number>} When each queue that is not on show last had an event. */
  #elsewhere = new Map();

  /** @param {string} vhost @param {Selection} selection @param {import("./player.js").Player} player */
  constructor(vhost, selection, player) {
    this.vhost = vhost;
    this.selection = selection;
    this.player = player;
    this.topology = new TopologyLoader(vhost);
  }

  /** The queues outside the diagram that have had traffic lately. */
  busyElsewhere = () => [...this.#elsewhere.keys()];

  /**
   * Events are read before the topology, so a queue that they name and that is then not found has been deleted.
   * @param {import("./probe.js").Probe} [probe]
   */
  async update(probe) {
    const groups = groupByRoute(await this.#feed.read(this.vhost));
    const selected = await this.#select();
    const shown = new Set([
      ...selected.names,
      ...(probe?.queues.slice(0, QUEUES_AT_ONCE) ?? []),
      ...this.#deadLetterQueues,
    ]);
    await this.#addDeleted(groups, shown);
    const events = groups.flatMap((group) => this.#eventsToShow(group, shown));
    this.#noteElsewhere(groups, shown);

    const named = events.flatMap(({ exchange, hop, destination }) => [
      exchange,
      hop !== "queue" ? destination : undefined,
    ]);
    const exchanges = [
      ...new Set([...this.player.graph.namesOf("exchange"), ...named.filter((name) => name !== undefined)]),
    ];
    const queues = [...new Set([...shown, ...this.player.graph.namesOf("queue")])];
    const topology = await this.topology.load(queues, exchanges.slice(0, 2 * MOST_EXCHANGES));
    // A queue that has left the selection stays only until its dots have arrived.
    for (const queue of topology.queues) queue.isLeaving = !shown.has(queue.name);
    this.player.feed({ ...topology, highlight: probe }, events);
    return selected;
  }

  /** @returns {Promise<{names: string[], isComplete?: boolean, page?: import("../ui/table.js").Page}>} */
  async #select() {
    const { queue, name, sort, page: number } = this.selection;
    if (queue) return this.topology.relatedTo(queue);
    const query = { name, page: number, page_size: QUEUES_AT_ONCE, sort, sort_reverse: Boolean(sort), columns: "name" };
    const page = await loadPage(path("queues", this.vhost), query);
    return { names: page.items.map((item) => item.name), page };
  }

  /**
   * A short program's queues may come and go between two requests, and so never be listed.
   * @param {Group[]} groups
   * @param {Set<string>} shown
   */
  async #addDeleted(groups, shown) {
    if (this.selection.queue) return;
    const searched = (this.selection.name ?? "").toLowerCase();
    const drawn = this.player.graph.namesOf("queue");
    const unlisted = [...new Set(groups.flatMap(({ queues }) => queues))].filter(
      (name) => !shown.has(name) && name.toLowerCase().includes(searched),
    );
    let room = MOST_QUEUES - new Set([...shown, ...drawn]).size;
    const checked = unlisted.slice(0, MOST_QUEUES);
    const found = await Promise.all(checked.map(this.topology.queueSettings));
    checked.forEach((name, index) => !found[index] && (drawn.includes(name) || room-- > 0) && shown.add(name));
  }

  /** @param {Group} group @param {Set<string>} shown Gains the queues that a shown one dead-letters to. */
  #eventsToShow({ events, queues, exchange }, shown) {
    if (events[0].type === "dead_lettered" && shown.has(events[0].queue)) {
      for (const name of queues.filter((each) => !shown.has(each)).slice(0, Math.max(0, MOST_QUEUES - shown.size))) {
        shown.add(name);
        this.#deadLetterQueues.add(name);
      }
    }
    if (queues.length) {
      return queues.some((name) => shown.has(name)) ? events.filter(({ queue }) => !queue || shown.has(queue)) : [];
    }
    const isNarrowed = this.selection.queue || this.selection.name;
    return !isNarrowed || exchange === undefined || this.player.graph.find("exchange", exchange) ? events : [];
  }

  /** @param {Group[]} groups @param {Set<string>} shown */
  #noteElsewhere(groups, shown) {
    const now = performance.now();
    for (const name of groups.flatMap(({ queues }) => queues)) this.#elsewhere.set(name, now);
    for (const [name, time] of this.#elsewhere)
      if (shown.has(name) || now - time > BUSY_MILLISECONDS) this.#elsewhere.delete(name);
  }
}
