// The small pieces that the views share.

import { cluster, spanOf } from "./cluster.js";
import { h } from "./dom.js";
import { update } from "./feeds.js";
import { counted, joined, number, words } from "./format.js";
import { go, place, show, showDomain } from "./place.js";

export const PAGE = 25;
const MOST_LINKS = 5;
const TONES = {
  good: "running admitted placed fits moves",
  bad: `damaged stranded evicting evicted never_fits exceeds_quota unknown_queue unknown_level
    unsupported_constraint closed`,
  warn: "pending no_room fragmented quota_short behind_in_queue source_stale reserved delayed",
  hold: "holding held booked preempt needs_victims waiting_for_victims gathering",
};

const toneOf = (code) => Object.keys(TONES).find((t) => TONES[t].split(/\s+/).includes(code));

export const badge = (code, tone = toneOf(code.toLowerCase()) ?? "plain") =>
  h(`span.badge.${tone}`, null, words(code));

export const nothing = (text) => h("p.nothing", null, text);
export const lines = (items) => items.filter(Boolean).map((item) => h("div", null, item));
export const rows = (items) => h("ul.rows", null, items);

/** One count of a summary, in its tone unless it is zero. */
export const tally = (value, label, tone) =>
  h(`div.${value ? tone : "plain"}`, null, h("b", null, number(value)), ` ${label}`);

/** What stands in for a feed's answer until there is one. */
export const awaited = ({ error }, text = "Loading…") =>
  error ? h("p.fault", { role: "alert" }, error.message) : nothing(text);

/** `key` tells it from others of the same text, and lets it keep the focus when it is drawn anew. */
export const link = (text, onclick, key = text) =>
  h("button.link", { type: "button", onclick, "data-key": key }, text);

export const linkTo = (kind, name) => link(name, () => show(kind, name));

export const domainLink = (ref) =>
  link(ref.path.join(" › "), () => showDomain(ref), JSON.stringify(ref));

/** The first name of the list that someone has asked to see whole. */
let unfolded = "";

export function workloadLinks(names, total = names.length) {
  const shown = unfolded === names[0] ? names : names.slice(0, MOST_LINKS);
  const more = `and ${number(total - shown.length)} more`;
  const unfold = () => ((unfolded = names[0]), update());
  return lines([
    ...shown.map((name) => linkTo("workload", name)),
    shown.length < names.length ? link(more, unfold) : total > shown.length && more,
  ]);
}

/** How many nodes these are, with a link to the lowest domain that holds them. */
export function whereabouts(names) {
  const size = counted(new Set(names).size, "node");
  const ref = { tree: cluster.tree, path: spanOf(names)?.path ?? [] };
  return ref.path.length ? [`${size} in `, domainLink(ref)] : link(size, () => showDomain(ref));
}

/** A list of terms, each with its value. Pairs that are falsy are left out. */
export const facts = (...pairs) =>
  h(
    "dl.facts",
    null,
    pairs.filter(Boolean).map(([term, ...value]) => [h("dt", null, term), h("dd", null, value)]),
  );

/** A bar's part, as wide as `value` is of `whole`. */
export const segment = (kind, value, whole) =>
  h(`i.${kind}`, { style: { width: `${whole ? Math.min(100, (100 * value) / whole) : 0}%` } });

export function listRow({ name, key = name, rank, code, about, why, extra, chosen, onclick }) {
  onclick ??= () => show("workload", name);
  const title = h("span", null, rank && h("span.rank", null, number(rank)), h("b", null, name));
  return h(
    "li",
    null,
    h(
      "button",
      { type: "button", onclick, "data-key": key, "aria-pressed": chosen },
      h("span.caption", null, title, code && badge(code)),
      about && h("span.soft.small", null, joined(about)),
      why && h("span.why", null, why),
      extra,
    ),
  );
}

/** The offset of a list's page, which the address keeps under `name`. */
export const offsetOf = (name) => Math.max(0, parseInt(place()[name]) || 0);

export const paging = (name) => ({ page_size: PAGE, page_token: offsetOf(name) || "" });

/** The total, and the way to the other pages. */
export function pager(name, total, noun) {
  const first = offsetOf(name);
  const step = (label, to, possible) =>
    h(
      "button",
      {
        type: "button",
        onclick: () => go({ [name]: to() }),
        disabled: possible ? undefined : "",
        "data-key": `${name} ${label}`,
      },
      label,
    );
  const last = Math.max(0, Math.ceil(total / PAGE) - 1) * PAGE;
  const range =
    first < total && `${number(first + 1)}–${number(Math.min(first + PAGE, total))} of `;
  const several = first > 0 || total > PAGE;
  return h(
    "div.pager",
    null,
    h("span.soft", null, several && range, counted(total, noun)),
    several && [
      step("Previous", () => Math.max(0, Math.min(first - PAGE, last)), first > 0),
      step("Next", () => first + PAGE, first + PAGE < total),
    ],
  );
}
