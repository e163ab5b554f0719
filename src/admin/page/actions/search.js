// Choosing messages at any depth of a queue, and dropping or replaying them.

import { path } from "../api.js";
import { ask } from "../ui/dialog.js";
import * as field from "../ui/fields.js";
import { count, counted, fullName } from "../ui/format.js";
import { notice } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

/** @type {Record<string, string>} */
const WHY_LEFT = {
  not_dead_letter: "they are not dead letters",
  no_queue: "their destination is gone or exclusive",
  queue_full: "their destination is full",
  disk_full: "the disk is full",
};

/** @param {Item} queue */
export const selectorFields = (queue) => [
  field.text("match", "Body contains"),
  field.text("message_id", "Message id"),
  field.table("headers", "With headers", "customer = acme"),
  field.number("offset", queue.type === "stream" ? "From offset" : "Skip the first", { min: 0 }),
];

/**
 * The API's selector, from the fields that are filled in.
 * @param {Item} values
 * @returns {Item}
 */
export const selectorOf = ({ match, message_id, headers, offset }) => ({
  ...(match && { match }),
  ...(message_id && { message_id }),
  ...(Object.keys(headers).length && { headers }),
  ...(typeof offset === "number" && { offset }),
});

/**
 * Sends one request, and says what it did and what it left.
 * @param {Item} queue
 * @param {"move" | "replay" | "drop"} action
 * @param {Item} values
 * @param {import("../ui/dialog.js").Attempt} attempt
 */
export async function removeSelected(queue, action, values, { change }) {
  const body = { ...selectorOf(values), count: values.limit ?? undefined, destination: values.destination };
  const answer = (await change("POST", path("queues", queue.vhost, queue.name, action), { body })).value;
  const verb = { move: "Moved", replay: "Replayed", drop: "Dropped" }[action];
  const done = `${verb} ${counted(answer[verb.toLowerCase()], "message")}.`;
  const left = Object.entries(answer.skipped ?? {}).map(([why, many]) => `${count(many)} stay: ${WHY_LEFT[why]}.`);
  if (answer.stopped) left.push(`The rest stay: ${WHY_LEFT[answer.stopped]}.`);
  return left.length ? notice("warn", done, left.join(" ")) : done;
}

export const limitField = () => field.number("limit", "How many", { min: 1, placeholder: "All" });

/** @param {Item} queue */
export const drop = (queue) =>
  ask({
    title: `Drop messages from ${fullName("queue", queue)}?`,
    text: "Ready or retrying messages that meet all you fill in will be gone for good. Peek shows which they are.",
    fields: [...selectorFields(queue), limitField()],
    verb: "Drop",
    isDestructive: true,
    submit: (values, attempt) => removeSelected(queue, "drop", values, attempt),
  });

/** @param {Item} queue */
export const replay = (queue) =>
  ask({
    title: `Replay dead letters from ${fullName("queue", queue)}`,
    text: "Each goes to the end of the queue where it last died. Leave the fields empty to replay all.",
    fields: [...selectorFields(queue), limitField()],
    verb: "Replay",
    submit: (values, attempt) => removeSelected(queue, "replay", values, attempt),
  });
