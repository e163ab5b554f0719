// A form shows that it is busy, and then what came of it. After a refusal, all that was typed is still there.

import { refresh } from "../route.js";
import { html, patch } from "./dom.js";
import { reasonOf } from "./format.js";
import { notice } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {(warning: string) => void} Caution Stops with a warning, unless these values have had it already. */
/** @typedef {{caution: Caution, report: (progress: string) => void}} Feedback */

class Warning extends Error {}

/**
 * @param {import("./fields.js").Field[]} fields
 * @param {(values: import("../api.js").Item, feedback: Feedback) => Promise<Child>} submit
 * @param {Child} buttons
 */
export function form(fields, submit, buttons) {
  const outcome = html("div.outcome");
  /** @type {Set<string>} The warnings shown since a field last changed. */
  const warned = new Set();
  /** @type {Feedback} */
  const feedback = {
    caution(warning) {
      if (warned.has(warning)) return;
      warned.add(warning);
      throw new Warning(warning);
    },
    report: (progress) => show(html("p.progress", { role: "status" }, progress)),
  };

  /** @param {Child} content */
  function show(content) {
    patch(outcome, content);
    outcome.querySelector(".notice, .progress")?.scrollIntoView({ block: "nearest" });
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (element.getAttribute("aria-busy") === "true") return;
    element.setAttribute("aria-busy", "true");
    feedback.report("Waiting for the broker…");
    try {
      show(await submit(Object.fromEntries(fields.map(({ name, read }) => [name, read()])), feedback));
    } catch (error) {
      const advice = "Nothing has been changed. To go ahead anyway, press the button again.";
      show(error instanceof Warning ? notice("warn", error.message, advice) : notice("bad", reasonOf(error)));
    }
    element.setAttribute("aria-busy", "false");
    refresh();
  }

  // The second half of a double click must not pass for having read a warning.
  const onclick = (/** @type {MouseEvent} */ event) => void (event.detail > 1 && event.preventDefault());
  const element = html(
    "form",
    { onsubmit, oninput: () => warned.clear() },
    fields.map((field) => field.element),
    outcome,
    html("div.actions", { onclick }, buttons),
  );
  return element;
}
