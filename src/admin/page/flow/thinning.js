// Leaves out the events that cannot be played in reasonable time, and puts a gap in their place.
//
// Each queue has its own allowance, so a busy one takes nothing from a quiet one. What is kept is a run of consecutive
// events, never a random choice, so that round robin still looks even.

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("./events.js").Group} Group */

/** How many events of one queue may wait to be played. This is enough for 150 messages. */
const MOST_WAITING = 1000;
const MOST_WAITING_IF_BUSY = 24;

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
  const count = (event) => counts.set(ownerOf(event), (counts.get(ownerOf(event)) ?? 0) + 1);
  /** @param {Item} owner */
  function hasRoom(owner) {
    const isBusy = gaps.has(ownerOf(owner)) || hadGap(owner);
    return (counts.get(ownerOf(owner)) ?? 0) < (isBusy ? MOST_WAITING_IF_BUSY : MOST_WAITING);
  }

  waiting.forEach(count);
  return groups.flatMap((group) => {
    const owners = group.queues.length ? group.queues.map((queue) => ({ queue })) : [{ exchange: group.exchange }];
    if (group.events[0].type !== "gap" && owners.some(hasRoom)) {
      group.events.forEach(count);
      return group;
    }
    const unmarked = owners.filter((owner) => !marked.has(ownerOf(owner)));
    for (const owner of unmarked) marked.add(ownerOf(owner));
    const events = unmarked.map((owner) => ({ ...owner, type: "gap", time: group.events[0].time }));
    return events.length ? { ...group, events } : [];
  });
}
