// Export and import of definitions. The file passes through as text, so no large number is rounded on the way.

import { exchangeText, path } from "../api.js";
import { chosenVhost } from "../session.js";
import { ask } from "../ui/dialog.js";
import { html } from "../ui/dom.js";
import * as field from "../ui/fields.js";

const target = () => path("definitions", chosenVhost());
const scope = () => (chosenVhost() ? `vhost ${chosenVhost()}` : "the whole broker");

export const exportDefinitions = () =>
  ask({
    title: `Export the definitions of ${scope()}`,
    text: chosenVhost()
      ? "Its queues, exchanges, bindings, policies and shovels, without messages."
      : "Everything but messages. The file holds password hashes, so keep it private.",
    verb: "Export",
    async submit() {
      const href = URL.createObjectURL(new Blob([await exchangeText("GET", target())], { type: "application/json" }));
      /** @type {HTMLElement} */ (html("a", { href, download: "definitions.json" })).click();
      URL.revokeObjectURL(href);
      return "Exported definitions.json.";
    },
  });

export const importDefinitions = () =>
  ask({
    title: `Import definitions into ${scope()}`,
    text: "From Leveret or RabbitMQ. Nothing is deleted. Users, permissions and policies may be replaced.",
    fields: [field.file("file", "Definitions file")],
    verb: "Import",
    async submit({ file }) {
      await exchangeText("POST", target(), await file.text());
      return `Imported ${file.name}.`;
    },
  });
