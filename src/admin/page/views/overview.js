// The whole broker at a glance.

import { askToRemove } from "../actions/changes.js";
import { exportDefinitions, importDefinitions } from "../actions/definitions.js";
import { get, path } from "../api.js";
import { mayActAs } from "../session.js";
import { depthFigures, trafficCharts } from "../ui/chart.js";
import { html } from "../ui/dom.js";
import { bytes, count, counted, duration } from "../ui/format.js";
import { table } from "../ui/table.js";
import { button, card, facts, heading, notice, tiles } from "../ui/widgets.js";

/** @typedef {import("../api.js").Item} Item */

const LISTENER_COLUMNS = [
  { title: "Protocol", field: "protocol" },
  { title: "Address", field: "ip_address" },
  { title: "Port", field: "port", kind: "number" },
];

/** @param {Item} node */
const alarms = (node) => [
  node.mem_alarm && notice("warn", "Memory is at its budget.", "Publishers wait until consumers catch up."),
  node.disk_free_alarm && notice("warn", "The disk is nearly full.", "Publishers wait until there is room."),
];

/** @param {Item} node */
const clearDamageAlarm = (node) =>
  askToRemove({
    verb: "Clear",
    what: "the damage alarm",
    text: "What was lost stays lost. The alarm is raised again if more damage is found.",
    target: () => path("nodes", node.name, "damage"),
  });

/** @param {Item | undefined} node Only a user with the monitoring tag gets the details. */
const damageAlarm = (node) =>
  notice("bad", "Damage was found in the data directory.", [
    node?.damage && [
      `${counted(node.damage.messages_lost, "message")} lost.`,
      html(
        "ul",
        {},
        node.damage.findings.map((/** @type {string} */ finding) => html("li", {}, finding)),
      ),
    ],
    node && mayActAs("administrator") && button("Clear the alarm", () => clearDamageAlarm(node)),
  ]);

/** @param {Item} node */
const resources = (node) =>
  facts({
    "Up for": duration(node.uptime),
    "Message memory": `${bytes(node.mem_used)} of ${bytes(node.mem_limit)}`,
    Disk:
      node.type === "ram"
        ? "Not used: nothing outlives a restart"
        : `${bytes(node.disk_used)} used, ${bytes(node.disk_free)} free`,
    Connections: `${count(node.fd_used)} of ${count(node.fd_total)}`,
  });

export function overview() {
  const charts = trafficCharts();
  return async () => {
    const [broker, [node]] = await Promise.all([get("overview"), mayActAs("monitoring") ? get("nodes") : []]);
    const { queues, connections, consumers } = broker.object_totals;
    return [
      heading(
        "Overview",
        `${broker.product_name} ${broker.product_version} · ${broker.cluster_name}`,
        mayActAs("administrator") && [
          button("Import definitions", importDefinitions),
          button("Export definitions", exportDefinitions),
        ],
      ),
      html("div", {}, node && alarms(node), broker.damage_alarm && damageAlarm(node)),
      tiles([
        ...depthFigures(broker.queue_totals),
        ["Queues", count(queues)],
        ["Connections", count(connections)],
        ["Consumers", count(consumers)],
      ]),
      charts({ ...broker, ...broker.queue_totals }),
      html(
        "div.columns",
        {},
        node && card("Resources", resources(node)),
        broker.listeners && card("Listening on", table(LISTENER_COLUMNS, broker.listeners)),
      ),
    ];
  };
}
