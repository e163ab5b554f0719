// Adding, changing and deleting vhosts, users and permissions.

import { get, path, remember } from "../api.js";
import { chosenVhost, session } from "../session.js";
import * as field from "../ui/fields.js";
import { counted, fullName, visible } from "../ui/format.js";
import { askToChange, askToCreate, askToRemove } from "./changes.js";

/** @typedef {import("../api.js").Item} Item */
/** @typedef {import("../ui/form.js").Caution} Caution */

export const RIGHTS = [
  {
    right: "configure",
    title: "Configure",
    hint: "Names of the queues and exchanges that the user may declare and delete.",
  },
  { right: "write", title: "Write", hint: "Names of the exchanges that the user may publish to." },
  { right: "read", title: "Read", hint: "Names of the queues that the user may consume from." },
];
const PATTERNS = "Each is a regular expression: .* allows every name, and an empty one allows none.";
const TAGS = ["management", "policymaker", "monitoring", "administrator", "impersonator"];

export const addVhost = () =>
  askToCreate({
    kind: "vhost",
    text: "You get every permission in it.",
    fields: [field.text("name", "Name", { required: true }), field.text("description", "Description")],
    verb: "Add",
    target: ({ name }) => path("vhosts", name),
  });

/** @param {Item} vhost */
export const deleteVhost = ({ name }) =>
  askToRemove({
    what: fullName("vhost", { name }),
    async text() {
      const [{ messages }, exchanges] = await Promise.all([
        get(path("vhosts", name)),
        get(path("exchanges", name), { columns: "messages_delayed" }),
      ]);
      let total = messages;
      for (const exchange of exchanges) total += exchange.messages_delayed ?? 0;
      return `It holds ${counted(total, "message")}. Its messages, queues, exchanges, policies and shovels will be gone for good, and its connections closed.`;
    },
    target: () => path("vhosts", name),
    leaveTo: name === chosenVhost() ? "#/vhosts" : undefined,
  });

/** @param {Item} user */
const userFields = ({ name, tags }) => [
  field.text("password", "Password", {
    type: "password",
    autocomplete: "new-password",
    required: !name,
    hint: name && "Leave it empty to keep the present one.",
  }),
  field.text("tags", "Tags", {
    value: tags?.join(", "),
    hint: "To use this page: management, policymaker, monitoring or administrator. An application needs none.",
  }),
];

/**
 * A password that is left out stays as it is.
 * @param {Item} values
 * @param {Caution} caution
 */
function userBody({ password, tags: typed }, caution) {
  /** @type {string[]} */
  const tags = typed.match(/[^\s,]+/g) ?? [];
  const unknown = tags.find((tag) => !TAGS.includes(tag));
  if (unknown) caution(`The tag “${unknown}” gives no rights. Is it misspelt?`);
  return { tags, password: password || undefined };
}

/**
 * Only an administrator gets here, so nobody else can be the last one.
 * @param {string} name Of a user who is about to be an administrator no longer.
 * @param {Caution} caution
 */
async function checkLockOut(name, caution) {
  if (name !== session.user) return;
  /** @type {Item[]} */
  const users = await get("users");
  const remains = users.some((user) => user.name !== name && user.password_hash && user.tags.includes("administrator"));
  caution(
    remains
      ? "This is you. Only another administrator can give you your rights back."
      : "You are the last administrator. Only leveret ctl, on the broker's machine, can make another.",
  );
}

export const addUser = () =>
  askToCreate({
    kind: "user",
    fields: [field.text("name", "Name", { required: true }), ...userFields({})],
    verb: "Save",
    target: ({ name }) => path("users", name),
    body: userBody,
  });

/** @param {Item} user */
export const changeUser = (user) =>
  askToChange({
    what: fullName("user", user),
    original: user,
    fields: userFields(user),
    target: () => path("users", user.name),
    async body(values, caution) {
      const body = userBody(values, caution);
      if (!body.tags.includes("administrator")) await checkLockOut(user.name, caution);
      return body;
    },
    onSaved: ({ password }) => password && user.name === session.user && remember(user.name, password),
  });

/** @param {Item} user */
export const deleteUser = ({ name }) =>
  askToRemove({
    what: fullName("user", { name }),
    async text() {
      const { total_count } = await get(path("connections", "username", name), { page: 1, page_size: 1 });
      return `Their permissions go too, and their ${counted(total_count, "connection")} will be closed.`;
    },
    target: () => path("users", name),
    check: (caution) => checkLockOut(name, caution),
  });

/** @param {Item} permission */
const rightFields = (permission) =>
  RIGHTS.map(({ right, title, hint }) => field.text(right, title, { value: permission[right] ?? ".*", hint }));

const PERMISSION = "permission entry of user";

/** @param {Item} permission */
const permissionName = ({ user, vhost }) => fullName(PERMISSION, { name: user, vhost });

/** @param {string} [user] */
export const grant = (user) =>
  askToCreate({
    kind: PERMISSION,
    title: "Grant permissions",
    text: PATTERNS,
    fields: [field.text("name", "User", { value: user, required: true }), field.vhost(), ...rightFields({})],
    verb: "Grant",
    target: ({ vhost, name }) => path("permissions", vhost, name),
  });

/** @param {Item} permission */
export const changePermissions = (permission) =>
  askToChange({
    what: permissionName(permission),
    original: permission,
    text: PATTERNS,
    fields: rightFields(permission),
    target: () => path("permissions", permission.vhost, permission.user),
  });

/** @param {Item} permission */
export const revoke = (permission) =>
  askToRemove({
    verb: "Revoke",
    what: permissionName(permission),
    text: `They will no longer be able to use vhost ${visible(permission.vhost)}, and their connections to it are closed.`,
    target: () => path("permissions", permission.vhost, permission.user),
  });
