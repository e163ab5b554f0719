// The three forms that every kind of object shares. Each does only what its name says: creating never replaces, and
// changing never creates, renames, or undoes what somebody else did while the form was open.

import { hasStatus, request } from "../api.js";
import { ask } from "../ui/dialog.js";
import { counted, fullName } from "../ui/format.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("../ui/form.js").Caution} Caution */
/** @typedef {(values: Item, caution: Caution) => Item | Promise<Item>} Body What to send, if not the values. */

/** @param {number} status @param {string} reason @returns {(error: unknown) => never} */
const explain = (status, reason) => (error) => {
  throw hasStatus(error, status) ? new Error(reason) : error;
};

/**
 * @param {object} creation
 * @param {string} creation.kind
 * @param {string} [creation.title]
 * @param {string} [creation.text]
 * @param {import("../ui/fields.js").Field[]} creation.fields Among them `name`, and `vhost` if it belongs to one.
 * @param {string} creation.verb
 * @param {(values: Item) => string} creation.target
 * @param {Body} [creation.body]
 */
export const askToCreate = ({ kind, target, body = (values) => values, ...question }) =>
  ask({
    ...question,
    title: question.title ?? `New ${kind}`,
    async submit(values, { change, caution }) {
      const what = fullName(kind, values);
      const options = { body: await body(values, caution), headers: { "If-None-Match": "*" } };
      await change("PUT", target(values), options).catch(
        explain(412, `The ${what} already exists, and was left as it is.`),
      );
      return `Added ${what}.`;
    },
  });

/**
 * @param {object} edit
 * @param {string} edit.what
 * @param {Item} edit.original What the fields were filled from.
 * @param {string} [edit.text]
 * @param {import("../ui/fields.js").Field[]} edit.fields Not its name or vhost, which cannot be changed.
 * @param {() => string} edit.target
 * @param {Body} [edit.body]
 * @param {(values: Item) => void} [edit.onSaved]
 */
export const askToChange = ({ what, original, target, body = (values) => values, onSaved, ...question }) =>
  ask({
    ...question,
    title: `Change ${what}`,
    verb: "Save",
    async submit(values, { change, caution, signal }) {
      const deleted = `The ${what} has been deleted since you opened this form. Nothing was saved.`;
      const changed = `The ${what} has been changed since you opened this form. Nothing was saved. Open it again.`;
      const { value: current, headers } = await request("GET", target(), { signal }).catch(explain(404, deleted));
      const differs = (/** @type {string} */ name) => JSON.stringify(current[name]) !== JSON.stringify(original[name]);
      if (Object.keys(values).some(differs)) throw new Error(changed);
      const options = { body: await body(values, caution), headers: { "If-Match": headers.get("ETag") ?? "*" } };
      await change("PUT", target(), options).catch(explain(412, changed));
      onSaved?.(values);
      return `Saved ${what}.`;
    },
  });

/**
 * @param {object} removal
 * @param {string} [removal.verb]
 * @param {string} removal.what
 * @param {import("../ui/dialog.js").Question["text"]} removal.text What will be lost.
 * @param {() => string} removal.target
 * @param {(caution: Caution) => Promise<void>} [removal.check] May ask for a second confirmation.
 * @param {string} [removal.leaveTo] Where to go, if the view goes with the object.
 */
export const askToRemove = ({ verb = "Delete", what, text, target, check, leaveTo }) =>
  ask({
    title: `${verb} ${what}?`,
    text,
    verb,
    isDestructive: true,
    async submit(_, { change, caution, signal }) {
      await check?.(caution);
      const dropped = (await change("DELETE", target())).headers.get("X-Message-Count");
      if (leaveTo && !signal.aborted) location.hash = leaveTo;
      return `${verb.replace(/e?$/, "ed")} ${what}${dropped ? `: ${counted(Number(dropped), "message")} dropped` : ""}.`;
    },
  });
