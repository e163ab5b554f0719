// Declaring and deleting queues, exchanges and bindings.

import { exchangePath, get, path } from "../api.js";
import { address } from "../route.js";
import { vhostsAllowing } from "../session.js";
import { ask } from "../ui/dialog.js";
import * as field from "../ui/fields.js";
import { counted, exchangeName, fullName, visible } from "../ui/format.js";
import { askToCreate, askToRemove } from "./changes.js";

/** @typedef {import("../api.js").Item} Item */

const EXCHANGE_TYPES = [
  "direct",
  "fanout",
  "topic",
  "headers",
  "x-consistent-hash",
  "x-delayed-message",
  "x-message-deduplication",
];

/** @param {"queue" | "exchange"} kind @param {import("../ui/fields.js").Field[]} fields */
const declare = (kind, fields) =>
  askToCreate({
    kind,
    fields: [field.text("name", "Name", { required: true }), field.vhost(vhostsAllowing("configure")), ...fields],
    verb: "Declare",
    target: ({ vhost, name }) => path(`${kind}s`, vhost, name),
  });

const durable = () => field.checkbox("durable", "Durable", true, "It outlives a restart.");

export const declareQueue = () =>
  declare("queue", [
    durable(),
    field.checkbox("auto_delete", "Auto-delete", false, "It goes when its last consumer does."),
    field.table(
      "arguments",
      "Arguments",
      "x-message-ttl = 60000\nx-max-length = 1000\nx-dead-letter-exchange = failed",
    ),
  ]);

export const declareExchange = () =>
  declare("exchange", [
    field.select("type", "Type", EXCHANGE_TYPES),
    durable(),
    field.checkbox("auto_delete", "Auto-delete", false, "It goes when its last binding does."),
    field.checkbox("internal", "Internal", false, "Only other exchanges may publish to it."),
    field.table("arguments", "Arguments", "alternate-exchange = unrouted"),
  ]);

/** @param {Item} queue */
export const deleteQueue = ({ vhost, name }) =>
  askToRemove({
    what: fullName("queue", { vhost, name }),
    async text() {
      const { messages, consumers } = await get(path("queues", vhost, name), { columns: "messages,consumers" });
      return `Its ${counted(messages, "message")} will be gone for good, and its ${counted(consumers, "consumer")} cancelled. An auto-delete exchange that feeds only this queue goes too.`;
    },
    target: () => path("queues", vhost, name),
    leaveTo: address(["queues"]),
  });

/** @param {Item} exchange */
const delayedLoss = ({ messages_delayed: delayed }) =>
  delayed === undefined ? "" : `Its ${counted(delayed, "delayed message")} will be gone for good. `;

/** @param {Item} exchange */
export const deleteExchange = ({ vhost, name }) =>
  askToRemove({
    what: fullName("exchange", { vhost, name }),
    text: async () =>
      `${delayedLoss(await get(exchangePath(vhost, name)))}Its bindings go with it. Messages that are already in queues stay.`,
    target: () => exchangePath(vhost, name),
    leaveTo: address(["exchanges"]),
  });

/** @param {Item} binding @param {string[]} rest */
const bindingPath = ({ vhost, source, destination_type, destination }, ...rest) =>
  path("bindings", vhost, "e", source, destination_type[0], destination, ...rest);

/** @param {string} vhost @param {{source?: string, destination?: string}} ends The one that is known. */
export const bind = (vhost, { source, destination }) =>
  ask({
    title: `New binding in vhost ${visible(vhost)}`,
    fields: [
      field.text("source", "From exchange", { value: source, required: true, autofocus: !source }),
      field.select("destination_type", "To", destination ? ["queue"] : ["queue", "exchange"]),
      field.text("destination", "Named", { value: destination, required: true, autofocus: !destination }),
      field.text("routing_key", "Binding key", { hint: "In a topic exchange, * is one word and # is any number." }),
      field.table("arguments", "Arguments", "x-match = all"),
    ],
    verb: "Bind",
    async submit(binding, { change }) {
      await change("POST", bindingPath({ vhost, ...binding }), { body: binding });
      return `Bound ${visible(binding.destination)} to ${visible(binding.source)}.`;
    },
  });

/** @param {Item} binding */
export const unbind = (binding) =>
  askToRemove({
    what: `binding “${visible(binding.routing_key)}” in vhost ${visible(binding.vhost)}`,
    async text() {
      const source = await get(exchangePath(binding.vhost, binding.source));
      const effect = `It will no longer carry messages from ${exchangeName(source.name)} to ${visible(binding.destination)}.`;
      if (!source.auto_delete) return effect;
      return `${effect} That exchange is auto-delete, so it goes with its last binding. ${delayedLoss(source)}`;
    },
    target: () => bindingPath(binding, binding.properties_key),
  });
