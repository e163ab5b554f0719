// Plays events on a diagram. It asks the broker nothing, so it can be fed from a recording as well as live:
//
//     const player = new Player(vhost);
//     player.feed(topology, events);    // The events, and the topology as it is after them.
//     patch(element, [player.diagram(), player.controls(), player.log()]);

import { refresh } from "../route.js";
import { html, patch, svg } from "../ui/dom.js";
import { clock, exchangeName, visible } from "../ui/format.js";
import { button } from "../ui/widgets.js";
import { drawDiagram } from "./diagram.js";
import { groupByRoute } from "./events.js";
import { Graph } from "./graph.js";
import { Layout, pointOn } from "./layout.js";
import { thin } from "./thinning.js";
import { Timeline } from "./timeline.js";

/** @typedef {import("../api.js").Item} Item */

/** With more than this left to play, the clock runs faster, so that a burst is shown whole and still ends soon. */
const EASY_BACKLOG_MILLISECONDS = 8000;
const FASTEST_CATCH_UP = 8;
/** After a long frame the dots go on from where they were. */
const LONGEST_FRAME_MILLISECONDS = 250;
const REDRAW_MILLISECONDS = 120;

/** How long a box stays marked after a gap in its events. */
const GAP_MILLISECONDS = 4000;
const LOG_LINES = 200;

let players = 0;

export class Player {
  graph = new Graph();
  /** 1 is the usual pace. */
  speed = 1;

  #key = `player-${++players}`;
  #timeline = new Timeline(this.graph);
  #layout = new Layout(this.graph, 0);
  #isHighlighting = false;
  /** The clock does not go past this. */
  #stopAt = Infinity;
  #lastTick = performance.now();
  #lastRedraw = 0;
  #isAnimating = false;
  /** @type {Map<import("./timeline.js").Move, Element>} */
  #dots = new Map();
  /** @type {{event: Item, time: number}[]} In the order of the trace. */
  #lines = [];

  /** @param {string} [vhost] Without one, the boxes are not links. */
  constructor(vhost) {
    this.vhost = vhost;
  }

  get isPaused() {
    return this.#stopAt !== Infinity;
  }

  /** Whether all that was fed has been played. */
  get isFinished() {
    return this.#timeline.moves.length === 0;
  }

  /** @param {import("./graph.js").Topology} topology @param {Item[]} events */
  feed(topology, events) {
    if (!this.#isAnimating) this.#advance();
    const { now } = this.#timeline;
    this.graph.update(topology, now);
    this.#isHighlighting = Boolean(topology.highlight);
    const waiting = this.#lines.filter(({ time }) => time > now).map(({ event }) => event);
    const groups = thin(groupByRoute(events), waiting, (owner) => (this.#boxOf(owner)?.gapUntil ?? 0) > now);
    const lines = this.#timeline.schedule(groups);
    for (const { event, time } of lines) {
      const box = event.type === "gap" && this.#boxOf(event);
      if (box) box.gapUntil = time + GAP_MILLISECONDS;
    }
    const oldest = this.#lines.length - waiting.length - LOG_LINES;
    this.#lines = [...this.#lines.filter(({ time }, index) => index >= oldest || time > now), ...lines];
    this.graph.prune(now);
    this.#animate();
  }

  pause() {
    this.#stopAt = this.#timeline.now;
  }

  resume() {
    this.#stopAt = Infinity;
    this.#animate();
  }

  /** Plays until the next dot has arrived, and pauses there. */
  step() {
    const from = this.isPaused ? this.#stopAt : this.#timeline.now;
    const ends = this.#timeline.moves.map(({ end }) => end).filter((end) => end > from);
    this.#stopAt = ends.length ? Math.min(...ends) : from;
    this.#animate();
  }

  /** @param {Item} event */
  #boxOf = ({ queue, exchange }) =>
    queue === undefined ? this.graph.find("exchange", exchange) : this.graph.find("queue", queue);

  #advance() {
    const timeline = this.#timeline;
    const elapsed = performance.now() - this.#lastTick;
    this.#lastTick += elapsed;
    const catchUp = Math.min(FASTEST_CATCH_UP, Math.max(1, (timeline.end - timeline.now) / EASY_BACKLOG_MILLISECONDS));
    const played = Math.min(elapsed, LONGEST_FRAME_MILLISECONDS) * this.speed * (this.isPaused ? 1 : catchUp);
    const time = Math.min(this.#stopAt, timeline.now + (this.isFinished ? elapsed : played));
    this.#moveDots(time);
    timeline.advanceTo(time);
  }

  #animate() {
    if (this.#isAnimating) return;
    this.#isAnimating = true;
    this.#lastTick = performance.now();
    const frame = () => {
      const wasFinished = this.isFinished;
      this.#advance();
      this.#isAnimating = !this.isFinished && this.#timeline.now < this.#stopAt;
      if (!wasFinished && (!this.#isAnimating || this.#lastTick - this.#lastRedraw > REDRAW_MILLISECONDS))
        this.#redraw();
      if (this.#isAnimating) requestAnimationFrame(frame);
    };
    requestAnimationFrame(frame);
  }

  /**
   * Starts and ends dots in order of time, however many of each fall into one frame.
   * @param {number} time
   */
  #moveDots(time) {
    const layer = this.#find(".traffic");
    if (!layer) return;
    const started = this.#timeline.moves.filter(({ start }) => start < time).sort((one, other) => one.end - other.end);
    for (const move of started) {
      const dot =
        this.#dots.get(move) ??
        svg(`circle.dot.${move.tone}`, { r: move.tone === "acked" ? 4 : 6, "data-type": move.type });
      const part = Math.min(1, (time - move.start) / (move.end - move.start));
      const [x, y] = pointOn(this.#layout.pathOf(move), move.isBack ? 1 - part : part);
      dot.setAttribute("cx", x.toFixed(1));
      dot.setAttribute("cy", y.toFixed(1));
      if (!dot.isConnected) layer.append(dot);
      this.#dots.set(move, dot);
      if (move.end > time) continue;
      dot.remove();
      this.#dots.delete(move);
    }
  }

  /** @param {string} selector */
  #find = (selector) => document.querySelector(`${selector}[data-key=${this.#key}]`);

  #redraw() {
    this.#lastRedraw = this.#lastTick;
    const [drawing, log] = [this.#find(".drawing"), this.#find(".log")];
    if (drawing) patch(drawing, [...this.diagram().childNodes]);
    if (log) patch(log, [...this.log().childNodes]);
  }

  diagram() {
    // Drawn at its real size, so that text is as large on a narrow screen as on a wide one.
    const width = (this.#find(".drawing") ?? document.querySelector(".shell main > *"))?.clientWidth ?? innerWidth;
    this.#layout = new Layout(this.graph, width);
    const traffic = svg("g.traffic", { "data-keep": true, "data-key": this.#key });
    const picture = { graph: this.graph, layout: this.#layout, timeline: this.#timeline, vhost: this.vhost };
    return html(
      `div.drawing.${this.#isHighlighting ? "explaining" : ""}`,
      { "data-key": this.#key },
      drawDiagram(picture, traffic),
    );
  }

  controls() {
    /** @param {string} label @param {() => void} act */
    const control = (label, act) =>
      button(label, () => {
        act();
        refresh();
      });
    return [
      this.isPaused ? control("Resume", () => this.resume()) : control("Pause", () => this.pause()),
      this.isPaused && control("Step", () => this.step()),
    ];
  }

  /** Whether any event has been fed. */
  get hasEvents() {
    return this.#lines.length > 0;
  }

  /** The events that have been played, in words, newest first. */
  log() {
    const played = this.#lines.filter(({ time }) => time <= this.#timeline.now).slice(-LOG_LINES);
    const lines = played.map(({ event }) =>
      html(
        "li",
        { "data-type": event.type },
        html("time", {}, clock(event.time)),
        event.type === "gap" ? gapText(event) : event.text,
      ),
    );
    return html("ol.log", { tabindex: 0, "data-key": this.#key }, lines.reverse());
  }
}

/** @param {Item} gap */
function gapText({ queue, exchange }) {
  if (queue === undefined && exchange === undefined) return "gap: events may be missing here";
  return `gap: too many events of ${queue === undefined ? `exchange ${exchangeName(exchange)}` : `queue ${visible(queue)}`} to show them all`;
}
