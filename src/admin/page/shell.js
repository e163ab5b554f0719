// What surrounds every view: the menu, the choice of vhost, the theme, and signing out.

import { forget } from "./api.js";
import { address, route } from "./route.js";
import { SECTIONS } from "./sections.js";
import { chosenVhost, mayActAs, session } from "./session.js";
import { html, svg } from "./ui/dom.js";
import { visible } from "./ui/format.js";
import { brand, button, choice } from "./ui/widgets.js";

const THEME = "leveret-theme";
const root = document.documentElement;
root.style.colorScheme = localStorage.getItem(THEME) ?? "";

function switchTheme() {
  const isSystemDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const system = isSystemDark ? "dark" : "light";
  // Switching back follows the system again.
  root.style.colorScheme = root.style.colorScheme === "" || root.style.colorScheme === system ? opposite(system) : "";
  localStorage.setItem(THEME, root.style.colorScheme);
}

/** @param {string} theme */
const opposite = (theme) => (theme === "dark" ? "light" : "dark");

function signOut() {
  forget();
  location.reload();
}

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});

function menu() {
  const sections = SECTIONS.filter(({ tag }) => !tag || mayActAs(tag));
  return sections.map(({ title, group, icon }, index) => [
    group && group !== sections[index - 1].group && html("span.group", {}, group),
    html(
      "a",
      { href: address([title.toLowerCase()]), "aria-current": title.toLowerCase() === route().section && "page" },
      svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icon })),
      title,
    ),
  ]);
}

/** One object's view belongs to its vhost, so picking another goes back to the section's list. */
function vhostChoice() {
  const chosen = chosenVhost() ?? "";
  /** @type {[string, string][]} */
  const options = [...new Set(["", ...session.vhosts, chosen])].map((name) => [name, visible(name) || "All vhosts"]);
  return choice("Vhost", options, chosen, (vhost) => (location.hash = address([route().section], { vhost })));
}

/** @param {string} place A new one gets a new `main`. @param {import("./ui/dom.js").Child} content */
export const shell = (place, content) =>
  html(
    "div.shell",
    { "data-key": "shell" },
    html(
      "aside",
      {},
      brand(),
      vhostChoice(),
      html("nav", { "aria-label": "Sections" }, menu()),
      html(
        "footer",
        {},
        html("span.user", { title: session.user }, visible(session.user)),
        button("Theme", switchTheme, "quiet"),
        button("Sign out", signOut, "quiet"),
      ),
    ),
    html("main", { "data-key": place, tabindex: -1 }, content),
  );
