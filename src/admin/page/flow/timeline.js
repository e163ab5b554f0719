// Turns events, which the broker goes through in an instant, into moves that each take a while.
//
// A move starts only after the moves that caused it have ended, so one message is one dot at a time. Moves also start
// in the order of the trace, unless the player is far behind or is leaving events out. Then only each queue keeps its
// own order, so that a busy queue does not hold up a quiet one.

import { LINGER_MILLISECONDS, settingOf } from "./graph.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("./graph.js").Box} Box */
/**
 * @typedef {object} Move
 * @property {string} type That of its event.
 * @property {string} tone
 * @property {Box | undefined} from None if it comes from a publisher.
 * @property {Box | undefined} to None if it leaves the diagram.
 * @property {boolean} [isBack] Whether it runs from `to` to `from`.
 * @property {number} start
 * @property {number} end
 */
/** @typedef {{time: number, box: Box, count: "ready" | "unacked", by: number}} Change */
/** @typedef {{tone: string, reached: Set<Box>}} Route */

/** A stream's own counts do not change as it is read. @param {Box} queue */
const isStream = (queue) => queue.item.type === "stream";

const MOVE_MILLISECONDS = 600;
const SPACING_MILLISECONDS = 160;
const STRICT_ORDER_MILLISECONDS = 12_000;
const MOST_MESSAGES = 5000;
const SETTLEMENTS = ["acked", "requeued", "rejected"];

/** @param {Item} event */
const messageKey = ({ queue, sequence }) => `${sequence} ${queue}`;

export class Timeline {
  now = 0;
  /** When the last move ends. */
  end = 0;
  /** @type {Move[]} Those that have not ended. */
  moves = [];
  /** @type {Change[]} To the counts on the boxes; those that have not happened yet. */
  changes = [];

  #latestStart = 0;
  #hasGaps = false;
  /** @type {Set<Box>} Those that the moves of this batch start or end at. */
  #used = new Set();
  /** @type {WeakMap<Box, number>} When a message last reaches each box, or a settlement frees a consumer. */
  #arrivals = new WeakMap();
  /** @type {WeakMap<object, number>} When a move last sets out along each wire, or from each box. */
  #departures = new WeakMap();
  /** @type {Map<string, {time: number, holder?: Box}>} When each message's latest move ends, and who has it. */
  #messages = new Map();
  /** @type {Set<string>} The messages that this batch dead-letters. */
  #deadLetters = new Set();

  /** @param {import("./graph.js").Graph} graph */
  constructor(graph) {
    this.graph = graph;
  }

  /**
   * Returns the time at which each event is shown.
   * @param {import("./events.js").Group[]} groups
   */
  schedule(groups) {
    const deadLetters = groups.filter(({ events }) => events[0].type === "dead_lettered");
    this.#deadLetters = new Set(deadLetters.map(({ events }) => messageKey(events[0])));
    this.#hasGaps =
      groups.some(({ events }) => events[0].type === "gap") ||
      this.graph.boxesOf("queue").some(({ gapUntil = 0 }) => gapUntil > this.now);
    const lines = groups.flatMap(({ events }) => {
      /** @type {Route} */
      const route = { tone: events[0].type === "dead_lettered" ? "bad" : "ready", reached: new Set() };
      return events.map((event) => ({
        event,
        time: this.#schedule(event, route) ?? Math.max(this.now, this.#latestStart),
      }));
    });
    // No event says when a box went, so it is taken to have lasted until the end of its batch.
    for (const box of this.#used) {
      box.lastUse = this.end;
      this.#keep(box, this.end);
    }
    this.#used.clear();
    return lines;
  }

  /** @param {number} time */
  advanceTo(time) {
    this.now = time;
    this.moves = this.moves.filter(({ end }) => end > time);
    this.changes = this.changes.filter((change) => change.time > time);
  }

  /**
   * What a box holds at this point of the playing. Where events are missing, only the snapshot can be trusted.
   * @param {Box} box
   * @param {boolean} hasGap
   */
  countsOf(box, hasGap) {
    const counts = { ...box.counts };
    for (const change of hasGap ? [] : this.changes) if (change.box === box) counts[change.count] -= change.by;
    return { ready: Math.max(0, counts.ready), unacked: Math.max(0, counts.unacked) };
  }

  /** @param {Item} event @param {Route} route @returns {number | undefined} */
  #schedule(event, route) {
    if (["published", "matched", "unroutable"].includes(event.type)) return this.#route(event, route);
    if (event.queue === undefined || event.type === "gap") return undefined;
    const queue = this.graph.queue(event.queue);
    this.#keep(queue, this.now);
    switch (event.type) {
      case "queued":
        return this.#change(queue, "ready", 1, this.#arrivalAt(queue));
      case "refused":
        return this.#refuse(queue);
      case "delivered":
        return this.#deliver(event, queue);
      case "passed_over":
        return this.#passOver(event, queue);
      case "died":
        return this.#drop(event, queue);
      case "moved":
        return this.#moveToQueue(event, queue);
      case "dead_lettered":
        return this.#deadLetter(queue, event.exchange, this.#timeOf(event, queue));
      default:
        return SETTLEMENTS.includes(event.type) ? this.#settle(event, queue) : undefined;
    }
  }

  /** @param {Item} event @param {Route} route */
  #route({ type, exchange: name, hop, queue, destination, binding_key }, { tone, reached }) {
    const exchange = this.graph.exchange(name);
    if (!exchange || hop === "delayed") return undefined;
    exchange.hasExisted = true;
    if (type === "published") return this.#carry({ type, tone, from: undefined, to: exchange }, this.now, exchange);
    if (type === "unroutable") {
      const last = [...reached].at(-1) ?? exchange;
      return this.#carry({ type, tone: "bad", from: last, to: undefined }, this.#arrivalAt(last), {});
    }
    const to = hop === "queue" ? this.graph.queue(queue) : this.graph.exchange(destination);
    if (!to) return undefined;
    const wire = this.graph.join(exchange, to, hop === "alternate");
    if (!wire.isListed && name && binding_key) wire.labels.add(binding_key);
    // However many bindings match, a queue gets one copy.
    if (reached.has(to)) return undefined;
    reached.add(to);
    to.hasExisted = true;
    return this.#carry({ type, tone, from: exchange, to }, this.#arrivalAt(exchange), wire);
  }

  /** @param {Box} queue */
  #refuse(queue) {
    const [exchange, time] = [settingOf(queue.item, "dead-letter-exchange"), this.#arrivalAt(queue)];
    const isKept = exchange !== undefined && settingOf(queue.item, "overflow") === "reject-publish-dlx";
    return isKept ? this.#deadLetter(queue, exchange, time) : this.#fall("refused", queue, time).start;
  }

  /** @param {Item} event @param {Box} queue */
  #deliver(event, queue) {
    const consumer = this.graph.consumer(queue, event.consumer ?? undefined, event.connection_name, event.channel);
    const after = Math.max(this.#timeOf(event, queue), this.#arrivalAt(consumer));
    const { start, end } = this.#move({ type: "delivered", tone: "unacked", from: queue, to: consumer }, after, queue);
    this.#remember(event, { time: end, holder: consumer });
    consumer.returnsAt = undefined;
    if (!isStream(queue)) this.#change(queue, "ready", -1, start);
    if (!consumer.standsFor) consumer.item.ack_required ??= event.ack_required;
    if (event.ack_required) {
      if (!isStream(queue)) this.#change(queue, "unacked", 1, start);
      this.#change(consumer, "unacked", 1, end);
    }
    return start;
  }

  /** @param {Item} event @param {Box} queue */
  #passOver({ consumer: tag, reason }, queue) {
    const consumer = this.graph.targetsOf(queue, "consumer").find(({ name, exists }) => name === tag && !exists);
    if (consumer && reason === "prefetch") consumer.item.prefetch_count ??= consumer.counts.unacked;
    return undefined;
  }

  /** @param {Item} event @param {Box} queue */
  #settle(event, queue) {
    const { type } = event;
    const holder = this.#messages.get(messageKey(event))?.holder ?? this.#onlyPossibleHolder(queue);
    const move = { type, tone: type === "acked" ? "acked" : "bad", from: queue, to: holder, isBack: true };
    const { start, end } = this.#move(move, this.#messages.get(messageKey(event))?.time ?? this.now, queue);
    this.#remember(event, { time: end });
    if (holder) {
      this.#arrivals.set(holder, end);
      this.#change(holder, "unacked", -1, start);
      holder.returnsAt = type === "requeued" ? (holder.returnsAt ?? start) : undefined;
    }
    if (isStream(queue)) return start;
    this.#change(queue, "unacked", -1, end);
    if (type === "requeued") this.#change(queue, "ready", 1, end);
    return start;
  }

  /**
   * For a message that was delivered before the view opened.
   * @param {Box} queue
   */
  #onlyPossibleHolder(queue) {
    const acking = this.graph
      .targetsOf(queue, "consumer")
      .filter(({ item }) => item.ack_required !== false && item.active !== false);
    const gone = acking.filter(({ exists, counts }) => !exists && counts.unacked > 0);
    return [gone, acking].find((candidates) => candidates.length === 1)?.[0];
  }

  /**
   * A message that is about to be dead-lettered does not fall off.
   * @param {Item} event
   * @param {Box} queue
   */
  #drop(event, queue) {
    const isKept =
      settingOf(queue.item, "dead-letter-exchange") !== undefined || this.#deadLetters.has(messageKey(event));
    const after = this.#timeOf(event, queue);
    const time = isKept ? this.#startTime(after, queue, 0) : this.#fall("died", queue, after).start;
    this.#remember(event, { time });
    return event.reason === "rejected" ? time : this.#change(queue, "ready", -1, time);
  }

  /** @param {Item} event @param {Box} from */
  #moveToQueue(event, from) {
    const to = this.graph.queue(event.destination);
    this.graph.join(from, to, true).labels.add("moved");
    const start = this.#carry({ type: "moved", tone: "ready", from, to }, this.#timeOf(event, from), from);
    return this.#change(from, "ready", -1, start);
  }

  /** @param {Box} queue @param {string} name @param {number} after */
  #deadLetter(queue, name, after) {
    const exchange = this.graph.exchange(name);
    if (!exchange) return undefined;
    this.graph.join(queue, exchange, true).labels.add("dead letters");
    const start = this.#carry({ type: "dead_lettered", tone: "bad", from: queue, to: exchange }, after, queue);
    if (queue.exists && !exchange.hasExisted) this.#fall("unroutable", exchange, this.#arrivalAt(exchange));
    return start;
  }

  /** @param {Box} box */
  #arrivalAt = (box) => this.#arrivals.get(box) ?? this.now;

  /**
   * Arrivals carry no sequence number, so a message first seen leaving waits for the latest arrival before that.
   * @param {Item} event
   * @param {Box} queue
   */
  #timeOf = (event, queue) => Math.max(this.#messages.get(messageKey(event))?.time ?? 0, this.#arrivalAt(queue));

  /** @param {Item} event @param {{time: number, holder?: Box}} state */
  #remember(event, state) {
    this.#messages.delete(messageKey(event));
    this.#messages.set(messageKey(event), state);
    if (this.#messages.size > MOST_MESSAGES) this.#messages.delete(this.#messages.keys().next().value ?? "");
  }

  /** @param {number} after @param {object} lane Moves that share one keep their order. @param {number} spacing */
  #startTime(after, lane, spacing) {
    const inOrder = !this.#hasGaps && this.end - this.now < STRICT_ORDER_MILLISECONDS ? this.#latestStart : 0;
    return Math.max(this.now, after, inOrder, (this.#departures.get(lane) ?? -Infinity) + spacing);
  }

  /** @param {Omit<Move, "start" | "end">} move @param {number} after @param {object} lane */
  #move(move, after, lane) {
    const start = this.#startTime(after, lane, SPACING_MILLISECONDS);
    const end = start + MOVE_MILLISECONDS;
    this.#departures.set(lane, start);
    this.#latestStart = start;
    this.end = Math.max(this.end, end);
    this.moves.push({ ...move, start, end });
    for (const box of [move.from, move.to].filter((each) => each !== undefined)) {
      box.firstUse ??= start;
      this.#used.add(box);
    }
    if (move.from && move.to) this.#keep(this.graph.join(move.from, move.to), end);
    return { start, end };
  }

  /**
   * A move along a message's route. Returns its start.
   * @param {Omit<Move, "start" | "end">} move
   * @param {number} after
   * @param {object} lane
   */
  #carry(move, after, lane) {
    const { start, end } = this.#move(move, after, lane);
    if (move.to) this.#arrivals.set(move.to, Math.max(end, this.#arrivalAt(move.to)));
    return start;
  }

  /** @param {string} type @param {Box} from @param {number} after */
  #fall = (type, from, after) => this.#move({ type, tone: "bad", from, to: undefined }, after, from);

  /** @param {{keepUntil: number}} part @param {number} time */
  #keep(part, time) {
    part.keepUntil = Math.max(part.keepUntil, time + LINGER_MILLISECONDS);
  }

  /**
   * A snapshot has counted the change already. For a box that it lacks, the counts are kept here.
   * @param {Box} box @param {Change["count"]} count @param {number} by @param {number} time
   */
  #change(box, count, by, time) {
    if (!box.exists) box.counts[count] += by;
    this.changes.push({ time, box, count, by });
    return time;
  }
}
