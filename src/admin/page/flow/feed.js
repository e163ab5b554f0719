// Reads the broker's sample of its trace, and marks where events may be missing.

import { get } from "../api.js";

/** @typedef {import("../api.js").Item} Item */

const MOST_EVENTS = 20_000;
/** The broker stops recording this long after the last request, as happens while the tab is hidden. */
const LEASE_MILLISECONDS = 10_000;

export class Feed {
  /** @type {number | undefined} */
  #position;
  #lastRead = 0;

  /**
   * The events since the last call.
   * @param {string} vhost
   * @returns {Promise<Item[]>}
   */
  async read(vhost) {
    const since = this.#position;
    const { events, next, dropped } = await get("events", { sample: true, since, vhost, limit: MOST_EVENTS });
    const hasLapsed = since !== undefined && (performance.now() - this.#lastRead > LEASE_MILLISECONDS || next < since);
    [this.#position, this.#lastRead] = [next, performance.now()];
    return dropped || hasLapsed ? [{ type: "gap", time: Date.now() }, ...events] : events;
  }
}
