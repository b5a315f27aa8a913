// Building the page. Strings only ever become text nodes, so no name can turn into markup.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("button.link", {onclick}, "text", child, …). Children that are false or null are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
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
  if (key) [...parent.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key)?.focus();
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (code) => code.toLowerCase().replaceAll("_", " ");
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const shortName = (key) => key.slice(key.lastIndexOf("/") + 1);
export const unitOf = (resource) =>
  resource.replace(/^(.*\/)?([cg]pu)$/, (_, __, s) => `${s.toUpperCase()}s`);

export function amount(resource, value) {
  if (resource === "cpu") return number(value / 1000);
  if (!/^memory$|storage$|^hugepages-/.test(resource) || value < 1024) return number(value);
  const power = Math.min(5, Math.floor(Math.log2(value) / 10));
  return `${number(value / 1024 ** power)} ${"KMGTP"[power - 1]}i`;
}

export const quantity = (resource, value) => `${amount(resource, value)} ${unitOf(resource)}`;

export function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 2880
    ? `${Math.floor(minutes / 60)} h ago`
    : `${Math.floor(minutes / 1440)} days ago`;
}

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, null, words(text));
export const nothing = (text) => h("p.nothing", null, text);

/** A bar's part, as wide as `value` is of `whole`. */
export function segment(kind, value, whole) {
  return h(`i.${kind}`, {
    style: { width: `${whole ? Math.min(100, (100 * value) / whole) : 0}%` },
  });
}
