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

/** @param {string} target @param {keyof FAR_ENDS} farEnd */
export const bindings = (target, farEnd) =>
  listing({
    target,
    columns: [
      FAR_ENDS[farEnd],
      { title: "Binding key", field: "routing_key", cell: (binding) => code(binding.routing_key) },
      { title: "Arguments", kind: "minor", cell: (binding) => pairs(binding.arguments) },
      actionColumn((binding) => binding.source && button("Unbind", () => unbind(binding), "quiet")),
    ],
    none: empty("No bindings", "Until a queue is bound to this exchange, what is published here goes nowhere."),
  });
