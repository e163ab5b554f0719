// Plays a recorded scene on the flow diagram. The scene ran on a broker of its own, so no real queue is involved.

import { get, path } from "../api.js";
import { amend, refresh, route } from "../route.js";
import { ask } from "../ui/dialog.js";
import { html } from "../ui/dom.js";
import * as field from "../ui/fields.js";
import { button, card, choice, heading } from "../ui/widgets.js";
import { Player } from "./player.js";
import { speedChoice, speedOf } from "./view.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {{events: Item[], topology: import("./graph.js").Topology}} Step */

/** How long a piece of narration stands alone before its events begin, at the normal speed. */
const READING_MILLISECONDS = 2500;

/** @param {Step} step */
const narrationOf = ({ events }) => events.find(({ type }) => type === "narration")?.text;

/** Feeds a player one step at a time, since the boxes of a step appear as soon as it is fed. */
class Playback {
  player = new Player();
  narration = "";
  #next = 0;
  #readingSince = -Infinity;

  /** Starts paused, at the first narration. @param {string} name @param {Step[]} steps */
  constructor(name, steps) {
    this.name = name;
    this.steps = steps;
    this.player.pause();
    do this.#feed();
    while (this.#next < steps.length && !this.narration && !steps[this.#next - 1].events.length);
  }

  get isOver() {
    return this.#next === this.steps.length && this.player.isFinished;
  }

  #feed() {
    const step = this.steps[this.#next];
    if (!step) return;
    this.#next += 1;
    this.player.feed(step.topology, step.events);
    if (narrationOf(step)) [this.narration, this.#readingSince] = [narrationOf(step), performance.now()];
  }

  advance() {
    const { isPaused, isFinished, speed } = this.player;
    if (!isPaused && isFinished && (performance.now() - this.#readingSince) * speed > READING_MILLISECONDS)
      this.#feed();
  }

  /** Plays one dot, or else shows the next step. */
  step() {
    if (this.player.isFinished) this.#feed();
    this.player.step();
  }
}

/** @param {(playback: Playback) => void} play */
const openRecording = (play) =>
  ask({
    title: "Open a recording",
    text: "Make one from a scene of your own: leveret demo --record FILE > recording.json",
    fields: [field.file("file", "Recording")],
    verb: "Open",
    async submit({ file }) {
      const steps = await new Response(file).json().then(
        (recording) => recording?.steps,
        () => undefined,
      );
      if (!Array.isArray(steps) || !steps.every((step) => Array.isArray(step?.events) && step.topology?.queues))
        throw new Error("The file is not a recording from leveret demo --record.");
      play(new Playback(file.name, steps));
      return `Opened ${file.name}.`;
    },
  });

/** @param {Playback} playback @param {(playback: Playback) => void} play */
function controls(playback, play) {
  const { player, name, steps, isOver } = playback;
  /** @param {string} label @param {() => void} act */
  const control = (label, act) => button(label, () => [act(), refresh()]);
  return [
    !isOver && (player.isPaused ? control("Play", () => player.resume()) : control("Pause", () => player.pause())),
    !isOver && player.isPaused && control("Step", () => playback.step()),
    control("Start again", () => play(new Playback(name, steps))),
  ];
}

export function scenes() {
  /** @type {Item[] | undefined} */
  let builtIn;
  /** @type {Playback} */
  let playback;
  /** @type {string | undefined} */
  let loaded;
  const play = (/** @type {Playback} */ next) => void (playback = next);

  return async () => {
    const known = (builtIn ??= /** @type {Item[]} */ (await get(path("scenes"))));
    const { scene = known[0].name, speed = "" } = route().query;
    if (scene !== loaded) play(new Playback(scene, (await get(path("scenes", scene))).steps));
    loaded = scene;
    const { player, name } = playback;
    player.speed = speedOf(speed);
    playback.advance();

    const options = new Map(known.map(({ name, about }) => [name, `${name}: ${about}`]));
    if (!options.has(name)) options.set(name, name);
    /** @param {string} chosen */
    function choose(chosen) {
      loaded = undefined;
      amend({ scene: chosen });
    }
    return [
      heading(
        "Scenes",
        "Played on a broker of their own, apart from the real queues",
        choice("Scene", [...options], name, choose),
        button("Open a recording", () => openRecording(play)),
      ),
      html(
        "section.card",
        {},
        html("p.narration", { "aria-live": "polite" }, playback.narration),
        player.diagram(),
        html("footer.toolbar", {}, html("div.actions", {}, speedChoice(speed), controls(playback, play))),
      ),
      card("Decisions", player.log()),
    ];
  };
}
