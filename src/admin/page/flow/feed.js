// The broker's events, as far as one page can follow them. When it falls behind it skips to the present.

import { get } from "../api.js";

const MOST_EVENTS = 300;

export class Feed {
  /** @type {number | undefined} */
  #position;
  /** Whether the last read left events out. */
  isSample = false;
  #hasSampled = false;

  /**
   * @param {string} vhost
   * @param {string | undefined} onlyQueue If just one is on show, other queues' traffic need not drown its own.
   * @returns {Promise<import("../api.js").Item[]>}
   */
  async read(vhost, onlyQueue) {
    const queue = this.#hasSampled ? onlyQueue : undefined;
    const { events, next, dropped } = await get("events", { since: this.#position, vhost, queue, limit: MOST_EVENTS });
    const isBehind = events.length >= MOST_EVENTS;
    this.isSample = isBehind || (dropped > 0 && events.length > 0);
    this.#hasSampled ||= this.isSample;
    this.#position = isBehind ? (await get("events", { vhost })).next : next;
    return events;
  }
}
