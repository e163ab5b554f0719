// Loads the view that the address names, again and again, and shows it or what went wrong.

import { forget, hasCredentials, hasStatus, lastAnswerTime } from "./api.js";
import { poll } from "./poll.js";
import { route } from "./route.js";
import { sectionNamed } from "./sections.js";
import { chosenVhost, loadSession, mayActAs, session } from "./session.js";
import { shell } from "./shell.js";
import { patch } from "./ui/dom.js";
import { reasonOf, visible } from "./ui/format.js";
import { empty, link, notice } from "./ui/widgets.js";
import { signIn } from "./views/sign-in.js";

/** @typedef {import("./ui/dom.js").Child} Child */

const REST_MILLISECONDS = 2000;
const SILENCE_MILLISECONDS = 2000;
/** Vhosts and rights may also be changed by `leveret ctl` or by another user. */
const SESSION_LIFE_MILLISECONDS = 5000;

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
const alerts = /** @type {HTMLElement} */ (document.getElementById("alerts"));

/** The view on show. What it remembers, such as a chart's samples, goes when the user leaves it. */
let current = { place: "", view: /** @type {import("./sections.js").View | undefined} */ (undefined) };
let sessionExpires = 0;
addEventListener("refresh", () => (sessionExpires = 0));

const placeNow = () => `${location.hash.split("?")[0] || "#/"} ${chosenVhost() ?? ""}`;

/** @returns {Promise<Child>} */
async function loadView() {
  const [{ section: title, names }, place, vhost] = [route(), placeNow(), chosenVhost()];
  const isVhostKnown = () => vhost === undefined || session.vhosts.includes(vhost);
  if (performance.now() >= sessionExpires || !isVhostKnown()) {
    await loadSession();
    sessionExpires = performance.now() + SESSION_LIFE_MILLISECONDS;
  }
  if (!isVhostKnown()) {
    const advice = "It may have been deleted, or you may have no permissions in it.";
    return empty(`No vhost ${visible(vhost)}`, advice, link("Show all vhosts", [title], { vhost: "" }));
  }
  const section = sectionNamed(title);
  if (section?.tag && !mayActAs(section.tag)) {
    return empty(section.title, `This needs a user with the ${section.tag} tag.`);
  }
  if (current.place !== place || !current.view) {
    current = { place, view: section?.open(...names.map(decodeURIComponent)) };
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

const showSilence = () =>
  patch(alerts, notice("bad", "The broker is not answering.", "What you see is out of date. Still trying…"));

/**
 * A hung broker keeps a request open instead of failing it, so its silence has to be timed.
 * @param {Promise<Child>} loading
 */
function watchForSilence(loading) {
  const start = performance.now();
  const isSilent = () => performance.now() - Math.max(start, lastAnswerTime) >= SILENCE_MILLISECONDS;
  const timer = setInterval(() => isSilent() && showSilence(), SILENCE_MILLISECONDS / 10);
  return loading.finally(() => clearInterval(timer));
}

/** @param {unknown} error */
async function showFailure(error) {
  if (await isSignedOut(error)) {
    forget();
    patch(alerts, undefined);
    patch(app, signIn("The broker no longer accepts you. Sign in again."));
  } else if (hasStatus(error, 0)) {
    showSilence();
  } else {
    show(hasStatus(error, 404) ? notFound() : empty("This cannot be shown", reasonOf(error)));
  }
}

/** @param {Child} content */
function show(content) {
  const before = app.querySelector("main");
  patch(alerts, undefined);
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
    const content = await watchForSilence(loadView());
    if (place === placeNow()) show(content);
  } catch (error) {
    if (place === placeNow()) await showFailure(error);
  }
  return sectionNamed(route().section)?.rest ?? REST_MILLISECONDS;
});
