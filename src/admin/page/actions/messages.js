// Publishing messages, looking at them, moving them and purging them.

import { exchangePath, path, send } from "../api.js";
import { ask, askToRemove } from "../ui/dialog.js";
import { html } from "../ui/dom.js";
import * as field from "../ui/fields.js";
import { bytes, counted, exchangeName } from "../ui/format.js";
import { badge, code, empty, facts, notice, pairs } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const PEEK_BYTES = 10_000;

/** @param {string} vhost @param {string} exchange @param {string} [routingKey] */
export const publish = (vhost, exchange, routingKey, headers = {}) =>
  ask({
    title: `Publish to exchange ${exchangeName(exchange)}`,
    fields: [
      field.text("routing_key", "Routing key", { value: routingKey }),
      field.body("payload", "Body"),
      field.table("headers", "Headers", "region = north", headers),
      field.table("properties", "Properties", "content_type = application/json\npriority = 5"),
      field.checkbox("persistent", "Persistent", true, "In a durable queue, it outlives a restart."),
    ],
    verb: "Publish",
    async submit({ routing_key, payload, headers, properties, persistent }) {
      const all = { delivery_mode: persistent ? 2 : 1, ...(Object.keys(headers).length && { headers }), ...properties };
      const message = { routing_key, payload, payload_encoding: "string", properties: all };
      const { routed } = await send("POST", exchangePath(vhost, exchange, "publish"), message);
      return routed
        ? "Published."
        : notice("warn", "No queue took it.", "No binding matches this key and these headers.");
    },
  });

/** @param {Item} message @param {number} index */
function shownMessage(message, index) {
  const { headers, ...properties } = message.properties;
  return html(
    "article.message",
    {},
    html(
      "h3",
      {},
      `Message ${index + 1}`,
      badge(bytes(message.payload_bytes)),
      message.redelivered && badge("redelivered"),
      message.payload_encoding === "base64" && badge("binary, as base64"),
      message.payload_bytes > PEEK_BYTES && badge(`first ${bytes(PEEK_BYTES)} shown`),
    ),
    facts({
      Exchange: exchangeName(message.exchange),
      "Routing key": message.routing_key && code(message.routing_key),
      Properties: pairs(properties),
      Headers: pairs(headers),
    }),
    html("pre", { tabindex: 0 }, message.payload),
  );
}

/** @param {Item} queue */
export const peek = ({ vhost, name }) =>
  ask({
    title: `Peek at ${name}`,
    text: "Shows the next ready messages. They stay where they are, unmarked.",
    fields: [field.number("count", "How many", { value: 5, min: 1, max: 100, required: true })],
    verb: "Peek",
    async submit({ count }) {
      const wanted = { count, encoding: "auto", truncate: PEEK_BYTES };
      const messages = await send("POST", path("queues", vhost, name, "peek"), wanted);
      return messages.length
        ? messages.map(shownMessage)
        : empty("Nothing is ready", "Unacked messages are not shown.");
    },
  });

/** @param {Item} queue */
export const move = ({ vhost, name }) =>
  ask({
    title: `Move messages from ${name}`,
    text: "Ready messages leave this queue and join the end of another in the same vhost.",
    fields: [
      field.text("destination", "To queue", { required: true }),
      field.number("count", "How many", { min: 1, placeholder: "All" }),
    ],
    verb: "Move",
    async submit(wanted) {
      const { moved } = await send("POST", path("queues", vhost, name, "move"), wanted);
      return `Moved ${counted(moved, "message")} to ${wanted.destination}.`;
    },
  });

/** @param {Item} queue */
export const purge = ({ vhost, name, messages_ready }) =>
  askToRemove({
    verb: "Purge",
    what: `queue ${name}`,
    text: `All its ready messages (${messages_ready} just now) will be gone for good. Unacked ones stay.`,
    target: () => path("queues", vhost, name, "contents"),
  });
