// Building the page. Strings only ever become text nodes, so no name can turn into markup.

export const $ = (id) => document.getElementById(id);

const SVG_TAGS = ["svg", "path", "circle"];

const present = (children) => children.flat(Infinity).filter(Boolean);

/** h("button.link", {onclick}, "text", child, …). Children that are falsy are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** Sets the children. An update that changes nothing spares the selection, and any spares focus. */
export function fill(parent, ...children) {
  const fresh = h("div", null, children).childNodes;
  const old = parent.childNodes;
  if (fresh.length === old.length && [...fresh].every((node, i) => node.isEqualNode(old[i])))
    return;
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...fresh);
  if (key) keyed(key, parent)?.focus({ preventScroll: true });
}

export const keyed = (key, within = document) =>
  [...within.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
