// Shows events as dots that travel along the wires.

import { svg } from "../ui/dom.js";
import { curveOf, inlet, outlet, pointOn } from "./layout.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("./graph.js").Graph} Graph */
/** @typedef {import("./graph.js").Box} Box */
/** @typedef {{curve: import("./layout.js").Curve, tone: string, leg: number, isBack?: boolean}} Trip */

const LEG_MILLISECONDS = 600;
/** The events of one read are spread over about the time until the next. */
const SPREAD_MILLISECONDS = 700;
const MOST_NEW_DOTS = 50;
const MOST_HOLDERS = 2000;
const STEPS = 12;

export class Traffic {
  /** @type {Map<string, Item>} The delivery of each message, for settling does not name the consumer. */
  #holders = new Map();

  /** @param {Graph} graph @param {Item[]} events */
  play(graph, events) {
    const trips = events.flatMap((event) => this.#tripOf(graph, event) ?? []);
    const layer = document.querySelector(".traffic");
    if (!layer || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    // By chance rather than by stride, which could keep in step with a round robin and hide a consumer.
    const sample = trips.filter(() => Math.random() * trips.length < MOST_NEW_DOTS);
    sample.forEach((trip, index) => launch(layer, trip, (index / sample.length) * SPREAD_MILLISECONDS));
  }

  /**
   * The broker takes a message through all legs in an instant. Here each waits for the one before.
   * @param {Graph} graph @param {Item} event @returns {Trip | undefined}
   */
  #tripOf(graph, event) {
    const [exchange, queue] = [graph.exchange(event.exchange), graph.queue(event.queue)];
    /** @param {Box | undefined} from @param {Box | undefined} to @param {Omit<Trip, "curve">} trip */
    const along = (from, to, trip) => {
      const wire = graph.wire(from, to);
      return wire && { curve: curveOf(wire), ...trip };
    };
    switch (event.type) {
      case "published":
        return exchange && { curve: inlet(exchange), tone: "ready", leg: 0 };
      case "matched":
        return along(exchange, event.hop === "queue" ? queue : graph.exchange(event.destination), {
          tone: "ready",
          leg: 1,
        });
      case "unroutable":
        return exchange && { curve: outlet(exchange), tone: "bad", leg: 1 };
      case "delivered":
        if (!event.consumer) return queue && { curve: outlet(queue), tone: "unacked", leg: 2 };
        return along(queue, this.#handOver(graph, event), { tone: "unacked", leg: 2 });
      case "acked":
        return along(queue, this.#takeBack(graph, event), { tone: "acked", leg: 3, isBack: true });
      case "requeued":
      case "rejected":
        return along(queue, this.#takeBack(graph, event), { tone: "bad", leg: 0, isBack: true });
      case "dead_lettered":
        return along(queue, exchange, { tone: "bad", leg: 0 });
      case "died":
      case "refused":
        return queue && { curve: outlet(queue), tone: "bad", leg: 0 };
      default:
        return undefined;
    }
  }

  /** @param {Graph} graph @param {Item} event */
  #handOver(graph, event) {
    if (this.#holders.size >= MOST_HOLDERS) this.#holders.clear();
    this.#holders.set(`${event.sequence} ${event.queue}`, event);
    return recipientOf(graph, event);
  }

  /**
   * Of a message delivered before the view opened, the holder is known only if it has just gone or is alone.
   * @param {Graph} graph
   * @param {Item} event
   */
  #takeBack(graph, { queue, sequence }) {
    const delivery = this.#holders.get(`${sequence} ${queue}`);
    this.#holders.delete(`${sequence} ${queue}`);
    if (delivery) return recipientOf(graph, delivery);
    const consumers = consumersOf(graph, queue);
    return consumers.length === 1 ? consumers[0] : consumers.find(({ item }) => item.goneAt);
  }
}

/** @param {Graph} graph @param {string} name */
function consumersOf(graph, name) {
  const queue = graph.queue(name);
  return queue ? graph.consumersOf(queue) : [];
}

/**
 * A tag is unique only on its channel, which is not named once the consumer has gone.
 * @param {Graph} graph @param {Item} delivery
 */
const recipientOf = (graph, { queue, consumer, connection_name, channel }) =>
  consumersOf(graph, queue).find(
    ({ item: { consumer_tag, channel_details: own, goneAt } }) =>
      consumer_tag === consumer &&
      (channel ? own.connection_name === connection_name && own.number === channel : goneAt),
  );

/** @param {Element} layer @param {Trip} trip @param {number} delay */
function launch(layer, { curve, tone, leg, isBack }, delay) {
  const dot = svg(`circle.${tone}`, { r: tone === "acked" ? 3.5 : 5.5 });
  const frames = Array.from({ length: STEPS + 1 }, (_, step) => {
    const [x, y] = pointOn(curve, isBack ? 1 - step / STEPS : step / STEPS);
    return { transform: `translate(${x}px, ${y}px)`, opacity: step % STEPS ? 1 : 0.3 };
  });
  layer.append(dot);
  dot.animate(frames, { duration: LEG_MILLISECONDS, delay: delay + leg * LEG_MILLISECONDS }).onfinish = () =>
    dot.remove();
}
