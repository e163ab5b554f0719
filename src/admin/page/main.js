// Loads the view that the address names, again and again, and shows it or what went wrong.

import { forget, hasCredentials, hasStatus } from "./api.js";
import { poll } from "./poll.js";
import { route } from "./route.js";
import { sectionNamed } from "./sections.js";
import { loadSession } from "./session.js";
import { shell } from "./shell.js";
import { patch } from "./ui/dom.js";
import { reasonOf } from "./ui/format.js";
import { empty, link, notice } from "./ui/widgets.js";
import { signIn } from "./views/sign-in.js";

/** @typedef {import("./ui/dom.js").Child} Child */

const REST_MILLISECONDS = 2000;
const app = /** @type {HTMLElement} */ (document.getElementById("app"));

/** The view on show. What it remembers, such as a chart's samples, goes when the user leaves it. */
let current = { place: "", view: /** @type {import("./sections.js").View | undefined} */ (undefined) };
let isSessionStale = true;
addEventListener("refresh", () => (isSessionStale = true));

const placeNow = () => location.hash.split("?")[0] || "#/";

/** @returns {Promise<Child>} */
async function loadView() {
  if (isSessionStale) await loadSession();
  isSessionStale = false;
  const { section, names } = route();
  const place = placeNow();
  if (current.place !== place || !current.view) {
    current = { place, view: sectionNamed(section)?.open(...names.map(decodeURIComponent)) };
  }
  return current.view ? current.view() : notFound();
}

const notFound = () =>
  empty("Nothing here", "It may have been deleted, or the address may be wrong.", link("Go to the overview", []));

/**
 * Tells credentials that no longer hold from a right that the user lacks.
 * @param {unknown} error
 */
async function isSignedOut(error) {
  if (!hasStatus(error, 401)) return false;
  return loadSession().then(
    () => false,
    (again) => hasStatus(again, 401),
  );
}

/** @param {unknown} error */
async function showFailure(error) {
  const alerts = document.getElementById("alerts");
  if (await isSignedOut(error)) {
    forget();
    patch(app, signIn("The broker no longer accepts your password. Sign in again."));
  } else if (hasStatus(error, 0) && alerts) {
    patch(alerts, notice("bad", "The broker is not answering.", "What you see is out of date. Still trying…"));
  } else {
    show(hasStatus(error, 404) ? notFound() : empty("This cannot be shown", reasonOf(error)));
  }
}

/** @param {Child} content */
function show(content) {
  const before = app.querySelector("main");
  patch(app, shell(placeNow(), content));
  const main = app.querySelector("main");
  if (main === before) return;
  document.title = `${main?.querySelector("h1, h2")?.textContent} · Leveret`;
  main?.focus({ preventScroll: true });
  app.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  scrollTo(0, 0);
}

poll(async () => {
  if (!hasCredentials()) {
    if (!app.querySelector(".sign-in")) patch(app, signIn());
    return REST_MILLISECONDS;
  }
  const place = placeNow();
  try {
    const content = await loadView();
    if (place === placeNow()) show(content);
  } catch (error) {
    if (place === placeNow()) await showFailure(error);
  }
  return sectionNamed(route().section)?.rest ?? REST_MILLISECONDS;
});
