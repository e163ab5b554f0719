// The form that asks for a user name and a password.

import { forget, get, remember } from "../api.js";
import { form } from "../ui/form.js";
import { html } from "../ui/dom.js";
import * as field from "../ui/fields.js";
import { brand, notice } from "../ui/widgets.js";

/** @param {import("../api.js").Item} values */
async function submit({ user, password }) {
  remember(user, password);
  try {
    await get("whoami");
    return undefined;
  } catch (error) {
    forget();
    throw error;
  }
}

/** @param {string} [reason] Why the user has to sign in again. */
export function signIn(reason) {
  const fields = [
    field.text("user", "User name", { required: true, autofocus: true, autocomplete: "username" }),
    field.text("password", "Password", { type: "password", autocomplete: "current-password" }),
  ];
  return html(
    "main.sign-in.card",
    {},
    html("h1", {}, brand()),
    reason && notice("warn", reason),
    form(fields, submit, html("button.primary", {}, "Sign in")),
    html("small", {}, "A new broker has the user guest, with the password guest, from its own machine only."),
  );
}
