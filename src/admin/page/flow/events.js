// Groups the trace's events, so that one message's way through the exchanges is shown whole or not at all.

/** @typedef {import("../api.js").Item} Item */
/** @typedef {{events: Item[], queues: string[], exchange: string | undefined}} Group */

const STARTS_ROUTE = ["published", "dead_lettered"];
const HOPS = ["matched", "unroutable"];
const ARRIVALS = ["queued", "refused"];
/** These name no queue. The first of each kind after a route is taken to belong to it. */
const RECEIPTS = ["synced", "confirmed"];

/**
 * The broker traces a route without interruption: its start, its hops, and then its arrivals. Any other event is a
 * group of its own.
 * @param {Item[]} events
 * @returns {Group[]}
 */
export function groupByRoute(events) {
  /** @type {Item[][]} */
  const groups = [];
  /** @type {Item[]} */
  let route = [];
  let previous = "";
  for (const event of events) {
    const { type } = event;
    const isUnderWay = STARTS_ROUTE.includes(previous) || HOPS.includes(previous);
    if (RECEIPTS.includes(type)) {
      if (!route.some((earlier) => earlier.type === type)) route.push(event);
    } else if (STARTS_ROUTE.includes(type) || (HOPS.includes(type) && !isUnderWay)) {
      groups.push((route = [event]));
    } else if (HOPS.includes(type) || continues(route, event)) {
      route.push(event);
    } else {
      groups.push([event]);
    }
    previous = type;
  }
  return groups.map((group) => ({
    events: group,
    queues: [...new Set(group.flatMap(({ queue }) => queue ?? []))],
    exchange: group[0].exchange,
  }));
}

/**
 * Whether this is the arrival of a message in one of the queues that its route has matched.
 * @param {Item[]} route
 * @param {Item} event
 */
const continues = (route, { type, queue }) =>
  ARRIVALS.includes(type) && route.findLast((earlier) => earlier.queue === queue)?.type === "matched";
