// Looking at the messages in a queue. Bodies are fetched as bytes, so that a download is exact.

import { path, request } from "../api.js";
import { ask } from "../ui/dialog.js";
import { html, patch } from "../ui/dom.js";
import { download } from "../ui/download.js";
import * as field from "../ui/fields.js";
import { bytes, exchangeName, fullName, reasonOf } from "../ui/format.js";
import { badge, button, code, empty, facts, notice, pairs } from "../ui/widgets.js";
import { selectorFields, selectorOf } from "./search.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {(options: Item) => Promise<Item[]>} Load */

/** A multiple of 3, so that the base64 of the first bytes is a prefix of the whole body's. */
const PREVIEW_BYTES = 9216;
/** More than this would freeze the tab, so it can only be downloaded. */
const LARGEST_SHOWN = 1 << 20;

/** @param {Item} message */
function bodyOf({ payload }) {
  const binary = atob(payload);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/**
 * `undefined` unless it is UTF-8 with no control characters but tabs and line breaks.
 * @param {Uint8Array} body
 * @param {boolean} isCut A cut through a character does not make text binary.
 */
function textOf(body, isCut) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(body, { stream: isCut });
    return /[^\P{Cc}\t\r\n]/u.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} body */
const hexOf = (body) => Array.from(body, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/**
 * A message has no address but its place in the queue, which changes as those before it leave.
 * @param {Item} preview
 * @param {number} offset
 * @param {Load} load
 */
async function loadWhole(preview, offset, load) {
  const [whole] = await load({ offset });
  const identity = (/** @type {Item} */ message) =>
    JSON.stringify([message.payload_bytes, message.exchange, message.routing_key, message.properties]);
  if (whole && identity(whole) === identity(preview) && whole.payload.startsWith(preview.payload)) return whole;
  throw new Error("This message is no longer at its place in the queue. Peek again.");
}

/** @param {Item} message @param {Load} load */
function shownMessage(message, load) {
  const index = message.position;
  const { headers, ...properties } = message.properties;
  const body = bodyOf(message);
  const isCut = body.length < message.payload_bytes;
  const text = textOf(body, isCut);
  /** @param {(whole: Item, article: Element) => void} use */
  const withWhole = (use) => async () => {
    const status = article.querySelector(".outcome") ?? article;
    patch(status, html("p.progress", { role: "status" }, "Waiting for the broker…"));
    try {
      use(isCut ? await loadWhole(message, index, load) : message, article);
      patch(status, undefined);
    } catch (error) {
      patch(status, notice("bad", reasonOf(error)));
    }
  };
  const showAll = withWhole((whole, shown) => shown.replaceWith(shownMessage(whole, load)));
  const save = withWhole((whole) =>
    download(`message-${index + 1}.${text === undefined ? "bin" : "txt"}`, bodyOf(whole)),
  );
  const article = html(
    "article.message",
    {},
    html(
      "h3",
      {},
      "offset" in message ? `Offset ${index}` : `Message ${index + 1}`,
      badge(bytes(message.payload_bytes)),
      badge(text === undefined ? "binary, in hex" : "text"),
      message.redelivered && badge("redelivered"),
      isCut && badge(`first ${bytes(PREVIEW_BYTES)} shown`),
    ),
    facts({
      Exchange: exchangeName(message.exchange),
      "Routing key": message.routing_key && code(message.routing_key),
      Properties: pairs(properties),
      Headers: pairs(headers),
    }),
    html("pre", { tabindex: 0 }, text ?? hexOf(body)),
    html(
      "div.actions",
      {},
      isCut && message.payload_bytes <= LARGEST_SHOWN && button("Show all", showAll, "quiet"),
      button("Download", save, "quiet"),
    ),
    html("div.outcome"),
  );
  return article;
}

/** @param {Item} queue */
export const peek = (queue) =>
  ask({
    title: `Peek at ${fullName("queue", queue)}`,
    text: "Shows the next ready or retrying messages that meet all you fill in. They stay where they are, unmarked.",
    fields: [
      field.number("count", "How many", { value: 5, min: 1, max: 100, required: true }),
      ...selectorFields(queue),
    ],
    verb: "Peek",
    async submit(values, { signal }) {
      const selector = selectorOf(values);
      /** @type {Load} */
      async function load(options) {
        const body = { encoding: "base64", ...options };
        return (await request("POST", path("queues", queue.vhost, queue.name, "peek"), { body, signal })).value;
      }
      const messages = await load({ ...selector, count: values.count, truncate: PREVIEW_BYTES });
      return messages.length
        ? messages.map((message) => shownMessage(message, load))
        : empty(
            Object.keys(selector).length ? "Nothing matches" : "Nothing is ready",
            "Unacked messages are not shown.",
          );
    },
  });
