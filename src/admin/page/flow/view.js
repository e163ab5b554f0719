// The flow view: a few queues at a time, what feeds and drains them, and the messages on their way.

import { declareQueue } from "../actions/topology.js";
import { path } from "../api.js";
import { amend, route } from "../route.js";
import { oneVhost } from "../session.js";
import { html } from "../ui/dom.js";
import { clock, counted } from "../ui/format.js";
import { loadPage, pager } from "../ui/table.js";
import { badge, button, card, choice, empty, heading, searchBox } from "../ui/widgets.js";
import { diagram } from "./diagram.js";
import { Feed } from "./feed.js";
import { Graph } from "./graph.js";
import { probe, probeBar } from "./probe.js";
import { Survey } from "./survey.js";
import { Traffic } from "./traffic.js";

/** @typedef {import("../api.js").Item} Item */

const QUEUES_AT_ONCE = 8;
const LOG_LINES = 100;

/** @type {[string, string][]} */
const ORDERS = [
  ["", "By name"],
  ["messages", "Fullest first"],
  ["consumers", "Most consumers first"],
];

const LEGEND = { ready: "Published", unacked: "Delivered", acked: "Acked", bad: "Returned or dropped" };

/** What the view remembers about one vhost. */
class Flow {
  #feed = new Feed();
  #traffic = new Traffic();
  /** @type {Item[]} Newest first. */
  #log = [];
  #isLogHeld = false;
  /** @type {Set<string>} Every queue is bound to the default exchange. That is drawn for those seen to use it. */
  #reachedByName = new Set();

  /** @param {string} vhost */
  constructor(vhost) {
    this.vhost = vhost;
    this.survey = new Survey(vhost);
  }

  /** @param {Record<string, string>} query */
  async load({ queue, name = queue, sort, page, exchange, key = "", headers = "" }) {
    const wanted = {
      name,
      page,
      page_size: QUEUES_AT_ONCE,
      sort,
      sort_reverse: Boolean(sort),
      columns: "name",
    };
    const [found, exchanges] = await Promise.all([
      loadPage(path("queues", this.vhost), wanted),
      this.survey.exchanges(),
    ]);
    const listed = found.items.map((queue) => queue.name);
    const events = await this.#feed.read(this.vhost, listed.length === 1 ? listed[0] : undefined);
    const chosen = exchange === "amq.default" ? "" : exchange;
    const probed = exchange ? await probe(this.vhost, chosen, key, headers) : undefined;
    const names = new Set([...listed, ...(probed?.queues.slice(0, QUEUES_AT_ONCE) ?? [])]);
    this.#note(events, names);

    const graph = await this.#graph([...names], exchanges);
    if (probed) graph.light(chosen, probed.hops);
    const picture = names.size ? diagram(graph, this.vhost, Boolean(probed)) : nothing(name);
    const offered = chosen ?? graph.boxesOf("exchange")[0]?.item.name ?? "";
    this.#traffic.play(graph, events);
    return [
      heading(
        "Flow",
        `Vhost ${this.vhost} · ${counted(found.filtered_count, "queue")}`,
        searchBox("Search queues", name, (text) => amend({ name: text, page: "" })),
        choice("Order", ORDERS, sort ?? "", (order) => amend({ sort: order, page: "" })),
      ),
      html("section.card", {}, probeBar(this.vhost, exchanges, offered, probed), picture, this.#footer(found)),
      this.#logCard(),
    ];
  }

  /** @param {Item[]} events @param {Set<string>} shown */
  #note(events, shown) {
    const relevant = events.filter(({ queue }) => queue === undefined || shown.has(queue));
    const byName = relevant
      .filter(({ type, exchange }) => type === "matched" && exchange === "")
      .map(({ queue }) => queue);
    this.#reachedByName = new Set([...this.#reachedByName, ...byName].filter((queue) => shown.has(queue)));
    if (!this.#isLogHeld) this.#log = [...relevant.reverse(), ...this.#log].slice(0, LOG_LINES);
  }

  /** @param {string[]} names @param {Item[]} exchanges */
  async #graph(names, exchanges) {
    const graph = new Graph(exchanges);
    const queues = await this.survey.queues(names);
    graph.addQueues(queues);
    for (const { name, bindings } of queues) {
      const showsDefault = bindings.length === 1 || this.#reachedByName.has(name);
      for (const binding of bindings) if (binding.source || showsDefault) graph.addBinding(binding);
    }
    const upstream = await this.survey.upstreamOf(graph.boxesOf("exchange").map(({ item }) => item.name));
    for (const binding of upstream) graph.addBinding(binding);
    graph.addAsides();
    return graph;
  }

  /** @param {import("../ui/table.js").Page} found */
  #footer(found) {
    const keys = Object.entries(LEGEND).map(([tone, text]) => html(`span.key.${tone}`, {}, text));
    const sampled = this.#feed.isSample && badge("Heavy traffic: this is a sample");
    return html(
      "footer.toolbar",
      {},
      html("div.actions", {}, keys, sampled),
      pager(found, (page) => amend({ page })),
    );
  }

  #logCard() {
    const lines = this.#log.map(({ time, type, text }) =>
      html("li", { "data-type": type }, html("time", {}, clock(time)), text),
    );
    const hold = () => (this.#isLogHeld = !this.#isLogHeld);
    return card(
      "Decisions",
      lines.length
        ? html("ol.log", { tabindex: 0 }, lines)
        : empty("All quiet", "Each decision that the broker makes about a message appears here."),
      button(this.#isLogHeld ? "Resume" : "Hold", hold, "quiet"),
    );
  }
}

/** @param {string | undefined} searched */
const nothing = (searched) =>
  searched
    ? empty("No match", `No queue's name contains “${searched}”.`)
    : empty(
        "Nothing flows yet",
        "Declare a queue, and watch messages find their way to it.",
        button("New queue", declareQueue, "primary"),
      );

export function flow() {
  /** @type {Flow | undefined} */
  let shown;
  return () => {
    const { query } = route();
    const vhost = query.vhost ?? oneVhost();
    if (shown?.vhost !== vhost) shown = new Flow(vhost);
    return shown.load(query);
  };
}
