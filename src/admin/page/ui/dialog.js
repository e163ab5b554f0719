// Forms and questions. A refusal is shown in the form that caused it, with all that was typed still there.

import { send } from "../api.js";
import { refresh } from "../route.js";
import { html, patch } from "./dom.js";
import { reasonOf } from "./format.js";
import { button, notice } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./fields.js").Field} Field */
/** @typedef {(values: import("../api.js").Item) => Promise<Child>} Submit */

const TOAST_MILLISECONDS = 4000;

addEventListener("hashchange", () => document.querySelector("dialog")?.close());

/** @param {string} text */
export function toast(text) {
  const element = html("p", {}, text);
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), TOAST_MILLISECONDS);
}

/**
 * Shows what `submit` returns, or why it failed.
 * @param {Field[]} fields
 * @param {Submit} submit
 * @param {Child} buttons
 */
export function form(fields, submit, buttons) {
  const outcome = html("div.outcome");
  let isBusy = false;
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    try {
      patch(outcome, await submit(Object.fromEntries(fields.map(({ name, read }) => [name, read()]))));
    } catch (error) {
      patch(outcome, notice("bad", reasonOf(error)));
    }
    outcome.querySelector(".notice")?.scrollIntoView({ block: "nearest" });
    isBusy = false;
    refresh();
  };
  return html(
    "form",
    { onsubmit },
    fields.map((field) => field.element),
    outcome,
    html("div.actions", {}, buttons),
  );
}

/**
 * @param {object} question
 * @param {string} question.title
 * @param {string} [question.text]
 * @param {Field[]} [question.fields]
 * @param {string} question.verb The label of the button that goes ahead.
 * @param {boolean} [question.isDestructive]
 * @param {Submit} question.submit A string closes the dialog and is announced. Anything else is shown in it.
 */
export function ask({ title, text, fields = [], verb, isDestructive, submit }) {
  const dialog = /** @type {HTMLDialogElement} */ (html("dialog", { "aria-label": title }));
  /** @type {Submit} */
  const conclude = async (values) => {
    const outcome = await submit(values);
    if (typeof outcome !== "string") return outcome;
    dialog.close();
    toast(outcome);
    return undefined;
  };
  // Cancel comes first, so that it has the focus where there are no fields.
  const buttons = [
    button("Cancel", () => dialog.close()),
    html(isDestructive ? "button.danger" : "button.primary", {}, verb),
  ];
  patch(dialog, [html("h2", {}, title), text && html("p", {}, text), form(fields, conclude, buttons)]);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Confirms, then sends a DELETE.
 * @param {object} removal
 * @param {string} [removal.verb]
 * @param {string} removal.what
 * @param {string} removal.text What will be lost.
 * @param {() => string} removal.target
 * @param {string} [removal.leaveTo] Where to go, if the view goes with the object.
 */
export function askToRemove({ verb = "Delete", what, text, target, leaveTo }) {
  const submit = async () => {
    await send("DELETE", target());
    if (leaveTo) location.hash = leaveTo;
    return `${verb.replace(/e?$/, "ed")} ${what}.`;
  };
  ask({ title: `${verb} ${what}?`, text, verb, isDestructive: true, submit });
}
