// Publishing messages, moving them, purging them, and pausing their delivery.

import { exchangePath, get, path } from "../api.js";
import { ask } from "../ui/dialog.js";
import * as field from "../ui/fields.js";
import { count, counted, fullName, reasonOf, visible } from "../ui/format.js";
import { notice } from "../ui/widgets.js";
import { askToRemove } from "./changes.js";
import { limitField, removeSelected, selectorFields, selectorOf } from "./search.js";

/** @typedef {import("../api.js").Item} Item */

const NUMBER_PROPERTIES = ["delivery_mode", "priority", "timestamp"];
const TEXT_PROPERTIES = [
  "app_id",
  "cluster_id",
  "content_encoding",
  "content_type",
  "correlation_id",
  "expiration",
  "message_id",
  "reply_to",
  "type",
  "user_id",
];
/** A move is sent in batches of this many, so that it can be stopped in between. */
const MOVE_BATCH = 2000;

/**
 * The API ignores a property that it does not know, as RabbitMQ's does. So that is caught here.
 * @param {Item} properties
 */
function checkProperties(properties) {
  const known = [...NUMBER_PROPERTIES, ...TEXT_PROPERTIES];
  const unknown = Object.keys(properties).find((name) => !known.includes(name));
  if (unknown)
    throw new Error(`“${unknown}” is not a property. Put it under Headers, or use one of ${known.sort().join(", ")}.`);
}

/** @param {string} vhost @param {string} exchange @param {string} [routingKey] */
export const publish = (vhost, exchange, routingKey, headers = {}) =>
  ask({
    title: `Publish to ${fullName("exchange", { vhost, name: exchange })}`,
    fields: [
      field.text("routing_key", "Routing key", { value: routingKey }),
      field.body("payload", "Body"),
      field.table("headers", "Headers", "region = north", headers),
      field.table("properties", "Properties", "content_type = application/json\npriority = 5"),
      field.checkbox("persistent", "Persistent", true, "In a durable queue, it outlives a restart."),
    ],
    verb: "Publish",
    async submit({ routing_key, payload, headers, properties, persistent }, { change }) {
      checkProperties(properties);
      const all = { delivery_mode: persistent ? 2 : 1, ...(Object.keys(headers).length && { headers }), ...properties };
      const body = { routing_key, payload, payload_encoding: "string", properties: all };
      const { routed } = (await change("POST", exchangePath(vhost, exchange, "publish"), { body })).value;
      return routed
        ? "Published."
        : notice("warn", "No queue took it.", "No binding matches this key and these headers.");
    },
  });

/** @param {Item} queue @returns {Promise<number>} */
const readyIn = async ({ vhost, name }) =>
  (await get(path("queues", vhost, name), { columns: "messages_ready" })).messages_ready;

/** Those that are ready or wait for a retry. @param {Item} queue @returns {Promise<number>} */
async function movableIn({ vhost, name }) {
  const found = await get(path("queues", vhost, name), { columns: "messages_ready,messages_delayed" });
  return found.messages_ready + (found.messages_delayed ?? 0);
}

/** @param {Item} queue @param {Item} values @param {import("../ui/dialog.js").Attempt} attempt */
async function moveInBatches(queue, { destination, limit }, { change, report, signal }) {
  const wanted = limit ?? (await movableIn(queue));
  let moved = 0;
  const progress = () => `${count(moved)} of ${counted(wanted, "message")} to ${visible(destination)}.`;
  /** @param {string} reason */
  const stoppedEarly = (reason) => notice("warn", `Moved only ${progress()}`, reason);
  try {
    do {
      const body = { destination, count: Math.min(MOVE_BATCH, wanted - moved) };
      const batch = (await change("POST", path("queues", queue.vhost, queue.name, "move"), { body })).value;
      moved += batch.moved;
      if (batch.moved < body.count) {
        const left = await movableIn(queue);
        const isFull = `The destination or the disk is full, and ${count(left)} remain here.`;
        return stoppedEarly(left ? isFull : "No more were ready.");
      }
      report(`Moved ${progress()}`);
    } while (moved < wanted);
  } catch (error) {
    if (!moved) throw error;
    return stoppedEarly(error === signal.reason ? "You stopped it." : reasonOf(error));
  }
  return `Moved ${counted(moved, "message")} to ${visible(destination)}.`;
}

/** @param {Item} queue */
export const move = (queue) =>
  ask({
    title: `Move messages from ${fullName("queue", queue)}`,
    text: async () =>
      `It has ${counted(await movableIn(queue), "message")}. Those moved join the end of another queue in this vhost.`,
    fields: [field.text("destination", "To queue", { required: true }), limitField(), ...selectorFields(queue)],
    verb: "Move",
    worksInSteps: true,
    // A search is not split into batches, since each would read the queue from its start.
    submit: (values, attempt) =>
      Object.keys(selectorOf(values)).length
        ? removeSelected(queue, "move", values, attempt)
        : moveInBatches(queue, values, attempt),
  });

/** @param {Item} queue */
export const purge = (queue) =>
  askToRemove({
    verb: "Purge",
    what: fullName("queue", queue),
    text: async () =>
      `Its ${counted(await readyIn(queue), "ready message")} will be gone for good, and any that wait for a retry. Unacked ones stay.`,
    target: () => path("queues", queue.vhost, queue.name, "contents"),
  });

/** @param {Item} queue @param {"Pause" | "Resume"} verb */
export const pauseOrResume = (queue, verb) =>
  ask({
    title: `${verb} ${fullName("queue", queue)}?`,
    text: "A paused queue still takes messages, but its consumers get none.",
    verb,
    async submit(_, { change }) {
      await change("PUT", path("queues", queue.vhost, queue.name, verb.toLowerCase()), { body: {} });
      return `${verb}d ${fullName("queue", queue)}.`;
    },
  });
