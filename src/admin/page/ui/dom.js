// Builds elements, and brings those on the page up to date in place.
//
// A string only ever becomes a text node or an attribute's value: nothing here, or anywhere, parses markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {{length: number, [index: number]: Child}} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [new Text(String(child))] : [];
}

/** @param {string} namespace */
const builder =
  (namespace) =>
  (/** @type {string} */ selector, /** @type {Attributes} */ attributes = {}, /** @type {Child[]} */ ...children) => {
    const [tag, ...classes] = selector.split(".");
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (typeof value === "function") Reflect.set(element, name, value);
      else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
    }
    for (const name of classes) if (name) element.classList.add(name);
    element.append(...nodes(children));
    return element;
  };

/** `html("td.number", {title: "Ready"}, 3)` */
export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element && node.getAttribute("data-key")}`;

/**
 * Makes `parent` hold `content`, keeping the elements that it can, and with them focus, selection and typed text.
 * A new `data-key` makes a new element. The children of a `data-keep` element are left alone.
 * @param {Element} parent @param {Child} content
 */
export function patch(parent, content) {
  const wanted = nodes(content);
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (identity(old) !== identity(fresh)) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) update(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Element} old @param {Element} fresh */
function update(old, fresh) {
  // Once the user has touched a control, it no longer follows its attributes by itself.
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement && old !== document.activeElement) {
    if (old.defaultValue !== fresh.defaultValue) old.value = fresh.defaultValue;
  } else if (old instanceof HTMLOptionElement && fresh.hasAttribute("selected") && !old.defaultSelected) {
    old.selected = true;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
  if (!old.hasAttribute("data-keep")) patch(old, [...fresh.childNodes]);
}
