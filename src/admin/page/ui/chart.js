// Charts of the last two minutes, from samples that the page takes while the view is open.

import { html, svg } from "./dom.js";
import { compact, count, perSecond, rateOf } from "./format.js";
import { card } from "./widgets.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {{label: string, tone: string, read: (item: Item) => number}} Series */

/** A chart takes the shortest of these that holds all its samples. */
const SPAN_SECONDS = [20, 60, 120];
const [WIDTH, HEIGHT] = [600, 150];

/**
 * The least of 2, 4, 10, 20, 40… that is above `value`, so that half of it is round too.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([2, 4].find((step) => step * power > value) ?? 10);
}

/** @param {string} title @param {Series[]} series @param {(value: number) => string} format */
function chart(title, series, format) {
  /** @type {{time: number, values: number[]}[]} */
  let samples = [];
  return (/** @type {Item} */ item) => {
    const time = performance.now() / 1000;
    const values = series.map(({ read }) => read(item));
    samples = [...samples.filter((sample) => time - sample.time <= Math.max(...SPAN_SECONDS)), { time, values }];
    const span = Math.min(...SPAN_SECONDS.filter((seconds) => time - samples[0].time <= seconds));
    const top = ceiling(Math.max(...samples.flatMap((sample) => sample.values)));
    const across = samples.map((sample) => (WIDTH * (1 - (time - sample.time) / span)).toFixed(1));
    const lines = series.map(({ tone }, index) => {
      const points = samples.map(
        (sample, at) => `${across[at]} ${(HEIGHT * (1 - sample.values[index] / top)).toFixed(1)}`,
      );
      const line = `M${points.join("L")}h0`;
      const area = `${line}V${HEIGHT}H${across[0]}z`;
      return svg(`g.${tone}`, {}, svg("path.area", { d: area }), svg("path.line", { d: line }));
    });
    const grid = svg("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") });
    const plot = html(
      "div.chart",
      { "aria-hidden": "true" },
      html(
        "div.scale",
        {},
        [top, top / 2, 0].map((value) => html("span", {}, compact(value))),
      ),
      svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" }, grid, lines),
      html(
        "div.times",
        {},
        [`${span} s ago`, `${span / 2} s ago`, "now"].map((text) => html("span", {}, text)),
      ),
    );
    const keys = series.map(({ label, tone }, index) =>
      html(`span.key.${tone}`, {}, `${label} ${format(values[index])}`),
    );
    return card(title, plot, keys);
  };
}

/** Returns a function that takes a sample, of a queue or of the whole broker, and draws depth and rates. */
export function trafficCharts() {
  const depth = chart(
    "Messages",
    [
      { label: "Ready", tone: "ready", read: (item) => item.messages_ready ?? 0 },
      { label: "Unacked", tone: "unacked", read: (item) => item.messages_unacknowledged ?? 0 },
    ],
    count,
  );
  const rates = chart(
    "Rates",
    [
      { label: "In", tone: "ready", read: (item) => rateOf(item, "publish") },
      { label: "Out", tone: "unacked", read: (item) => rateOf(item, "deliver_get") },
      { label: "Acked", tone: "acked", read: (item) => rateOf(item, "ack") },
    ],
    perSecond,
  );
  return (/** @type {Item} */ item) => html("div.columns", {}, depth(item), rates(item));
}

/** @param {Item} item @returns {[string, string, string?][]} */
export const depthFigures = (item) => [
  ["Ready", count(item.messages_ready), "ready"],
  ["Unacked", count(item.messages_unacknowledged), "unacked"],
  ["Total", count(item.messages)],
];
