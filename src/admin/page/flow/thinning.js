// Leaves out the events that cannot be played in reasonable time, and puts a gap in their place.
//
// Each queue has its own allowance, so a busy one takes nothing from a quiet one. What is kept is a run of consecutive
// events, never a random choice, so that round robin still looks even.

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("./events.js").Group} Group */

/** How many events may wait to be played, for each stage of each queue. This is enough for 200 messages. */
const MOST_WAITING = 400;
const MOST_WAITING_IF_BUSY = 12;

/**
 * A busy queue takes in many messages before it delivers any, so one allowance for both would show only publishes.
 * @type {Record<string, string>}
 */
const STAGES = {
  published: "arrival",
  matched: "arrival",
  queued: "arrival",
  delivered: "delivery",
  passed_over: "delivery",
};

/**
 * An event that names no queue counts for its exchange.
 * @param {Item} event
 */
const ownerOf = ({ queue, exchange }) => JSON.stringify(queue === undefined ? { exchange } : { queue });

/**
 * @param {Group[]} groups
 * @param {Item[]} waiting The events that were fed earlier and have not been played yet.
 * @param {(owner: Item) => boolean} hadGap Whether a queue or exchange has been too busy lately.
 * @returns {Group[]}
 */
export function thin(groups, waiting, hadGap) {
  const gaps = new Set(groups.flatMap(({ events }) => events.filter(({ type }) => type === "gap").map(ownerOf)));
  /** @type {Map<string, number>} */
  const counts = new Map();
  /** @type {Set<string>} */
  const marked = new Set();
  /** @param {Item} event */
  const allowanceOf = (event) => `${STAGES[event.type]} ${ownerOf(event)}`;
  /** @param {Item} event */
  const count = (event) => counts.set(allowanceOf(event), (counts.get(allowanceOf(event)) ?? 0) + 1);
  /** @param {Item} owner @param {string} type */
  function hasRoom(owner, type) {
    const isBusy = gaps.has(ownerOf(owner)) || hadGap(owner);
    return (counts.get(allowanceOf({ ...owner, type })) ?? 0) < (isBusy ? MOST_WAITING_IF_BUSY : MOST_WAITING);
  }

  waiting.forEach(count);
  return groups.flatMap((group) => {
    const owners = group.queues.length ? group.queues.map((queue) => ({ queue })) : [{ exchange: group.exchange }];
    const [{ type, time }] = group.events;
    if (type !== "gap" && owners.some((owner) => hasRoom(owner, type))) {
      group.events.forEach(count);
      return group;
    }
    const unmarked = owners.filter((owner) => !marked.has(ownerOf(owner)));
    for (const owner of unmarked) marked.add(ownerOf(owner));
    const events = unmarked.map((owner) => ({ ...owner, type: "gap", time }));
    return events.length ? { ...group, events } : [];
  });
}
