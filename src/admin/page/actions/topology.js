// Declaring and deleting queues, exchanges and bindings.

import { exchangePath, path, send } from "../api.js";
import { address } from "../route.js";
import { ask, askToRemove } from "../ui/dialog.js";
import * as field from "../ui/fields.js";
import { exchangeName } from "../ui/format.js";

/** @typedef {import("../api.js").Item} Item */

const EXCHANGE_TYPES = ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-delayed-message"];

/** @param {"queue" | "exchange"} kind @param {import("../ui/fields.js").Field[]} fields */
const declare = (kind, fields) =>
  ask({
    title: `New ${kind}`,
    fields: [field.text("name", "Name", { required: true }), field.vhost(), ...fields],
    verb: "Declare",
    async submit({ vhost, name, ...settings }) {
      await send("PUT", path(`${kind}s`, vhost, name), settings);
      return `Declared ${kind} ${name}.`;
    },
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
export const deleteQueue = ({ vhost, name, messages }) =>
  askToRemove({
    what: `queue ${name}`,
    text: `All its messages (${messages} just now) will be gone for good, and its consumers cancelled.`,
    target: () => path("queues", vhost, name),
    leaveTo: address(["queues"]),
  });

/** @param {Item} exchange */
export const deleteExchange = ({ vhost, name }) =>
  askToRemove({
    what: `exchange ${name}`,
    text: "Its bindings go with it. Queues and their messages stay.",
    target: () => exchangePath(vhost, name),
    leaveTo: address(["exchanges"]),
  });

/** @param {Item} binding @param {string[]} rest */
const bindingPath = ({ vhost, source, destination_type, destination }, ...rest) =>
  path("bindings", vhost, "e", source, destination_type[0], destination, ...rest);

/** @param {string} vhost @param {{source?: string, destination?: string}} ends The one that is known. */
export const bind = (vhost, { source, destination }) =>
  ask({
    title: "New binding",
    fields: [
      field.text("source", "From exchange", { value: source, required: true, autofocus: !source }),
      field.select("destination_type", "To", destination ? ["queue"] : ["queue", "exchange"]),
      field.text("destination", "Named", { value: destination, required: true, autofocus: !destination }),
      field.text("routing_key", "Binding key", { hint: "In a topic exchange, * is one word and # is any number." }),
      field.table("arguments", "Arguments", "x-match = all"),
    ],
    verb: "Bind",
    async submit(binding) {
      await send("POST", bindingPath({ vhost, ...binding }), binding);
      return `Bound ${binding.destination} to ${binding.source}.`;
    },
  });

/** @param {Item} binding */
export const unbind = (binding) =>
  askToRemove({
    what: `binding “${binding.routing_key}”`,
    text: `It will no longer carry messages from ${exchangeName(binding.source)} to ${binding.destination}.`,
    target: () => bindingPath(binding, binding.properties_key),
  });
