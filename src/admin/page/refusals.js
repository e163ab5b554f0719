// The API refuses in RabbitMQ's words, because scripts match on them. This puts them into sentences.

/** @type {[RegExp, string][]} */
const SENTENCES = [
  [/^Not_Authorized$/, "Wrong user name or password."],
  [/^Not management user$/, "This user may not use the page. An administrator can give it the management tag."],
  [/^Not monitor user$/, "This needs a user with the monitoring tag."],
  [/^Not (\w+) user$/, "This needs a user with the $1 tag."],
  [/^Access refused\.$/, "You have no permissions in this vhost. An administrator can grant them."],
  [/^(\w+) access to (.*) refused for user .*/s, "You do not have the $1 permission for $2."],
  [/^Not Found$/, "It no longer exists."],
  [/^vhost_not_found$/, "The vhost no longer exists."],
  [/^no_such_(user|vhost): (.*)/s, "There is no $1 $2."],
  [/^no ((?:queue|exchange) '.*')$/s, "There is no $1."],
  [/^not_json.*/s, "The file is not valid JSON."],
  [/^invalid arg (.*)/s, "The broker cannot use the argument $1."],
];

/** @param {string} reason */
export function sentence(reason) {
  const known = SENTENCES.find(([pattern]) => pattern.test(reason));
  if (known) return reason.replace(...known);
  return reason.charAt(0).toUpperCase() + reason.slice(1) + (/[.?]$/.test(reason) ? "" : ".");
}
