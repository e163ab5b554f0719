// Hands the user a file.

import { html } from "./dom.js";

/** @param {string} name @param {BlobPart} content */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  /** @type {HTMLElement} */ (html("a", { href, download: name })).click();
  URL.revokeObjectURL(href);
}
