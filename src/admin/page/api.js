// The HTTP API, and the credentials that go with each request. No other module talks to the broker.

import { parseJson } from "./json.js";
import { sentence } from "./refusals.js";

/** @typedef {Record<string, any>} Item One object of a reply. */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */
/** @typedef {{body?: Item | string, headers?: Record<string, string>, signal?: AbortSignal}} Options */
/** @typedef {{text: string, headers: Headers, readonly value: any}} Reply */

const CREDENTIALS = "leveret-credentials";
const PATIENCE_MILLISECONDS = 30_000;

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/**
 * Keeps the credentials until the tab closes.
 * @param {string} user
 * @param {string} password
 */
export function remember(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem(CREDENTIALS, btoa(String.fromCharCode(...bytes)));
}

export const forget = () => sessionStorage.removeItem(CREDENTIALS);
export const hasCredentials = () => sessionStorage.getItem(CREDENTIALS) !== null;

/**
 * Joins names into a path, each as one segment, leaving out the undefined.
 * @param {(string | undefined)[]} names
 */
export function path(...names) {
  // A browser resolves these even when they are escaped, and would then act on another object.
  const dots = names.find((name) => name === "." || name === "..");
  if (dots) throw new Error(`A browser cannot put the name “${dots}” in an address. Use leveret ctl instead.`);
  return names.flatMap((name) => (name === undefined ? [] : encodeURIComponent(name))).join("/");
}

/** @param {string} vhost @param {string} name @param {string[]} rest */
export const exchangePath = (vhost, name, ...rest) => path("exchanges", vhost, name || "amq.default", ...rest);

/** @param {Query} query Empty values are left out. */
export function queryText(query) {
  const pairs = Object.entries(query).filter(([, value]) => value || value === 0);
  return pairs.map(([key, value], index) => `${index ? "&" : "?"}${key}=${encodeURIComponent(String(value))}`).join("");
}

/** When the broker last answered, by `performance.now()`. */
export let lastAnswerTime = 0;

/**
 * Only a GET times out. The broker finishes a change whether or not the page waits for the answer.
 * @param {string} method
 * @param {string} target
 * @param {Options} [options]
 * @returns {Promise<Reply>}
 */
export async function request(method, target, { body, headers, signal } = {}) {
  const timeout = method === "GET" ? [AbortSignal.timeout(PATIENCE_MILLISECONDS)] : [];
  const noAnswer = () => {
    signal?.throwIfAborted();
    throw new ApiError(0, "The broker is not answering.");
  };
  const response = await fetch(`api/${target}`, {
    method,
    headers: {
      Authorization: `Basic ${sessionStorage.getItem(CREDENTIALS)}`,
      "Content-Type": "application/json",
      "X-Requested-With": "leveret", // So that a refusal does not bring up the browser's own dialog.
      ...headers,
    },
    body: typeof body === "object" ? JSON.stringify(body) : body,
    signal: AbortSignal.any(signal ? [signal, ...timeout] : timeout),
    cache: "no-store",
  }).catch(noAnswer);
  lastAnswerTime = performance.now();
  if (!response.ok) {
    const refusal = await response.json().catch(() => ({}));
    throw new ApiError(
      response.status,
      sentence(refusal.reason ?? `the broker answered with status ${response.status}`),
    );
  }
  const text = await response.text().catch(noAnswer);
  return {
    text,
    headers: response.headers,
    get value() {
      return text ? parseJson(text) : {};
    },
  };
}

/** @param {string} target @param {Query} [query] @returns {Promise<any>} */
export const get = async (target, query = {}) => (await request("GET", target + queryText(query))).value;

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/**
 * For `catch`, where an object may have gone or be hidden from this user.
 * @param {unknown} error
 */
export function orNothing(error) {
  if (hasStatus(error, 404) || hasStatus(error, 401)) return undefined;
  throw error;
}
