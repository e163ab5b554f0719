// Type a routing key, and the broker's own router says where such a message would go.

import { publish } from "../actions/messages.js";
import { exchangePath, request } from "../api.js";
import { amend } from "../route.js";
import { html } from "../ui/dom.js";
import { counted, exchangeName, reasonOf, visible } from "../ui/format.js";
import { parsePairs } from "../ui/pairs.js";
import { button, choice, searchBox } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {{exchange: string, key: string, headers: string, queues: string[], hops: Item[], verdict: string}} Probe */

const MOST_NAMED = 6;

/** @param {string} headers */
const parseHeaders = (headers) => parsePairs(headers.split(","));

/** @param {string[]} queues */
function reached(queues) {
  const more = queues.length > MOST_NAMED ? "…" : "";
  return `Reaches ${counted(queues.length, "queue")}: ${queues.slice(0, MOST_NAMED).map(visible).join(", ")}${more}`;
}

/**
 * @param {string} vhost
 * @param {string} exchange
 * @param {string} key
 * @param {string} headers
 * @returns {Promise<Probe>}
 */
export async function probe(vhost, exchange, key, headers) {
  const asked = { exchange, key, headers };
  try {
    const body = { routing_key: key, headers: parseHeaders(headers) };
    const { queues, hops, reason } = (await request("POST", exchangePath(vhost, exchange, "explain"), { body })).value;
    return { ...asked, queues, hops, verdict: queues.length ? reached(queues) : `Reaches no queue: ${reason}` };
  } catch (error) {
    return { ...asked, queues: [], hops: [], verdict: reasonOf(error) };
  }
}

/**
 * @param {string} vhost
 * @param {Item[]} exchanges
 * @param {string} exchange The chosen one.
 * @param {Probe | undefined} found
 * @param {boolean} mayPublish
 */
export function probeBar(vhost, exchanges, exchange, found, mayPublish) {
  /** @type {[string, string][]} */
  const options = [...new Set([...exchanges.map(({ name }) => name), exchange])].map((name) => [
    name,
    exchangeName(name),
  ]);
  const readsHeaders = exchanges.some(({ name, type }) => name === exchange && type === "headers");
  /** @param {string} name @param {import("../api.js").Query} changes */
  const ask = (name, changes) => amend({ exchange: name || "amq.default", ...changes });
  const tryIt = () => found && publish(vhost, exchange, found.key, parseHeaders(found.headers));
  return html(
    "div.toolbar.probe",
    {},
    choice("Exchange", options, exchange, (name) => ask(name, { headers: "" })),
    searchBox("Try a routing key", found?.key, (key) => ask(exchange, { key })),
    readsHeaders && searchBox("Headers: a = 1, b = 2", found?.headers, (headers) => ask(exchange, { headers })),
    html(
      `output.${found?.queues.length ? "good" : "dim"}`,
      {},
      found?.verdict ?? "Its path lights up. Nothing is published.",
    ),
    found && [
      mayPublish && button("Publish…", tryIt),
      button("Clear", () => amend({ exchange: "", key: "", headers: "" }), "quiet"),
    ],
  );
}
