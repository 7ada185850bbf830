// Building elements. Text from traces only ever becomes text nodes.

/**
 * An element with these classes and children.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {...Child} children
 */
export function el(tag, classes = "", ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  return fill(element, children);
}

/**
 * Replaces an element's children.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child) element.append(child);
  };
  element.replaceChildren();
  add(children);
  return element;
}

/**
 * Sets those of the attributes that have a value, and removes the others.
 * @template {Element} T
 * @param {T} element
 * @param {Record<string, string | undefined>} attributes
 */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  return element;
}

/**
 * The page's policy forbids style attributes, but not this.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {Record<string, number>} variables
 */
export function sized(element, variables) {
  for (const [name, value] of Object.entries(variables)) {
    element.style.setProperty(`--${name}`, String(value));
  }
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {(classes: string, href: string | undefined, ...children: Child[]) => HTMLAnchorElement} */
export const link = (classes, href, ...children) => set(el("a", classes, children), { href });

/** @type {(classes: string, label: Child, action: () => void) => HTMLButtonElement} */
export function button(classes, label, action) {
  const element = set(el("button", classes, label), { type: "button" });
  element.addEventListener("click", action);
  return element;
}

/** @type {(classes: string, title: string, aside: Child, ...body: Child[]) => HTMLElement} */
export const card = (classes, title, aside, ...body) =>
  el("section", `card ${classes}`, el("header", "", el("h2", "", title), el("span", "aside", aside)), body);

/** @type {(tone: string, text: string) => HTMLElement} */
export const chip = (tone, text) => el("span", `chip ${tone}`, text);

/** @type {(label: string, value: string, note?: string, tone?: string) => HTMLElement} */
export const tile = (label, value, note = "", tone = "") =>
  el("div", "tile", el("dt", "", label), el("dd", tone, value), note && el("dd", "note", note));
