// The broker's events, as far as one page can follow them. When it falls behind it skips to the present.

import { get } from "../api.js";

const MOST_EVENTS = 300;

export class Feed {
  /** @type {number | undefined} */
  #position;
  /** Whether the last read left events out. */
  isSample = false;

  /** @param {string} vhost @param {string | undefined} queue @returns {Promise<import("../api.js").Item[]>} */
  async read(vhost, queue) {
    const { events, next, dropped } = await get("events", { since: this.#position, vhost, queue, limit: MOST_EVENTS });
    const isBehind = events.length >= MOST_EVENTS;
    this.isSample = isBehind || dropped > 0;
    this.#position = isBehind ? (await get("events", { vhost })).next : next;
    return events;
  }
}
