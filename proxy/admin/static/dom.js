// Making elements. Strings only ever become text nodes, so a name or a key cannot become markup.

export const $ = (selector) => document.querySelector(selector);

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Text that has not changed is left alone, so that it can be selected and copied. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const FIRST_HUES = [255, 165, 65, 325, 210, 115, 290, 350];
const GOLDEN_RATIO = 1.618034;
const hues = new Map();

/** Give an element a node's colour, which stays the same while the page is open. */
export function paint(element, name) {
  element.style.setProperty("--hue", hueOf(name));
  return element;
}

export function hueOf(name) {
  // Red is left out, since it means trouble.
  const next = FIRST_HUES[hues.size] ?? 55 + 295 * ((hues.size * GOLDEN_RATIO) % 1);
  if (!hues.has(name)) hues.set(name, next);
  return hues.get(name);
}

export function nodeLabel(name) {
  return paint(html("span", { class: "node", title: name }, name), name);
}
