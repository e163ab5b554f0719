// A form in a dialog.
//
// The broker finishes any change that reaches it. So Cancel is offered only until the change is sent, and it is sent
// only after the broker has answered a harmless request: a hung broker would carry it out on waking. From then on the
// button says Close, and the outcome is announced even if the dialog has gone.

import { hasStatus, request } from "../api.js";
import { html, patch } from "./dom.js";
import { form } from "./form.js";
import { reasonOf } from "./format.js";
import { button, notice } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/**
 * @typedef {object} Sending
 * @property {typeof request} change Sends a request that changes something, unless the user has cancelled.
 * @property {AbortSignal} signal Aborted once the dialog has closed.
 */
/** @typedef {Sending & import("./form.js").Feedback} Attempt */
/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string | (() => Promise<string>)} [text] A function is asked again and again, to keep counts current.
 * @property {import("./fields.js").Field[]} [fields]
 * @property {string} verb The label of the button that goes ahead.
 * @property {boolean} [isDestructive]
 * @property {boolean} [worksInSteps] Whether closing the dialog stops the changes that are still to be sent.
 * @property {(values: import("../api.js").Item, attempt: Attempt) => Promise<Child>} submit
 *   A string closes the dialog and is announced. Anything else is shown in it.
 */

const TOAST_MILLISECONDS = 6000;
const RECOUNT_MILLISECONDS = 1500;

addEventListener("hashchange", () => document.querySelector("dialog")?.close());

/** @param {Child} content */
function toast(content) {
  const element = html("div", {}, content);
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), TOAST_MILLISECONDS);
}

/**
 * The user can go ahead only once the text has been shown.
 * @param {Element} paragraph
 * @param {() => Promise<string>} load
 * @param {Element} goAhead
 */
async function keepCurrent(paragraph, load, goAhead) {
  goAhead.toggleAttribute("disabled", true);
  while (paragraph.isConnected) {
    try {
      patch(paragraph, await load());
      goAhead.toggleAttribute("disabled", false);
    } catch (error) {
      patch(paragraph, reasonOf(error));
    }
    await new Promise((resolve) => setTimeout(resolve, RECOUNT_MILLISECONDS));
  }
}

/** @param {Question} question */
export function ask({ title, text, fields = [], verb, isDestructive, worksInSteps, submit }) {
  const dialog = /** @type {HTMLDialogElement} */ (html("dialog", { "aria-label": title }));
  const closing = new AbortController();
  const { signal } = closing;
  const dismiss = button("Cancel", () => dialog.close());
  const goAhead = html(isDestructive ? "button.danger" : "button.primary", {}, verb);

  /** @param {import("../api.js").Item} values @param {import("./form.js").Feedback} feedback */
  async function conclude(values, feedback) {
    /** @type {typeof request} */
    async function change(method, target, options) {
      await request("GET", "whoami", { signal });
      patch(dismiss, worksInSteps ? "Stop" : "Close");
      if (!worksInSteps) feedback.report("Sent, and too late to cancel. Waiting for the outcome…");
      return request(method, target, options).catch((error) => {
        throw hasStatus(error, 0)
          ? new Error("The broker did not answer, so this may or may not have been done.")
          : error;
      });
    }

    patch(dismiss, "Cancel");
    try {
      const outcome = await submit(values, { ...feedback, change, signal });
      patch(dismiss, "Close");
      if (typeof outcome === "string") dialog.close();
      if (dialog.open) return outcome;
      toast(outcome);
    } catch (error) {
      patch(dismiss, "Cancel");
      if (dialog.open) throw error;
      toast(error === signal.reason ? "Cancelled. Nothing was changed." : notice("bad", title, reasonOf(error)));
    }
    return undefined;
  }

  const paragraph = html("p", {}, typeof text === "function" ? "Counting…" : text);
  // Cancel comes first, so that it has the focus where there are no fields.
  patch(dialog, [html("h2", {}, title), text && paragraph, form(fields, conclude, [dismiss, goAhead])]);
  dialog.onclose = () => {
    closing.abort();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
  if (typeof text === "function") keepCurrent(paragraph, text, goAhead);
}
