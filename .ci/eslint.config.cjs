const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { files: ["src/**"], languageOptions: { globals: globals.browser } },
  // A browser test runs in Node and hands functions to the page, so it sees both sets of names.
  { ignores: ["src/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
