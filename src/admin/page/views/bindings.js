// The bindings of a queue or of an exchange.

import { unbind } from "../actions/topology.js";
import { actionColumn, listing } from "../ui/table.js";
import { badge, button, code, empty, exchangeLink, pairs, queueLink } from "../ui/widgets.js";

/** @typedef {import("../ui/table.js").Column} Column */

/** @type {Record<"source" | "destination", Column>} */
const FAR_ENDS = {
  source: { title: "From exchange", field: "source", cell: ({ vhost, source }) => exchangeLink(vhost, source) },
  destination: {
    title: "To",
    field: "destination",
    cell: ({ vhost, destination, destination_type: type }) =>
      type === "queue" ? queueLink(vhost, destination) : [exchangeLink(vhost, destination), " ", badge(type)],
  },
};

const NONE = {
  source: "No other exchange passes messages on to this one.",
  destination: "Until a queue is bound to this exchange, what is published here goes nowhere.",
};

/** @param {string} target @param {keyof FAR_ENDS} farEnd @param {boolean} mayUnbind */
export const bindings = (target, farEnd, mayUnbind) =>
  listing({
    target,
    noun: farEnd === "source" ? "incoming bindings" : "bindings",
    searchIn: [farEnd, "routing_key"],
    prefix: `${farEnd}-`,
    columns: [
      FAR_ENDS[farEnd],
      {
        title: "Binding key",
        field: "routing_key",
        cell: (binding) => binding.routing_key && code(binding.routing_key),
      },
      { title: "Arguments", cell: (binding) => pairs(binding.arguments) },
      actionColumn((binding) => mayUnbind && binding.source && button("Unbind", () => unbind(binding), "quiet")),
    ],
    none: empty("No bindings", NONE[farEnd]),
  });
