// Queues as bars of use against share, in every resource, with who lends to those that borrow.

import { cluster } from "./cluster.js";
import { $, fill, h } from "./dom.js";
import { Feed } from "./feeds.js";
import { amount, joined, number, quantity } from "./format.js";
import { awaited, badge, linkTo, nothing, pager, paging, segment } from "./parts.js";
import { bind, place } from "./place.js";

const queues = new Feed({
  ask: ({ view, order, match }) => view === "queues" && { order, search: match, ...paging("page") },
  load: (question, { get }) => get("v1/queues", question),
});

export function drawQueues() {
  if (!queues.last) return fill($("queues"), awaited(queues));
  const { total } = queues.last;
  const none = place().match
    ? "No queue has that in its name."
    : "There are no queues, so no quota applies.";
  fill(
    $("queues"),
    total ? [pager("page", total, "queue"), queues.last.queues.map(row)] : nothing(none),
  );
}

/** Those that it is furthest over come first, and then the map's. Unlimited use is only a detail. */
function quotasOf({ quotas }) {
  const over = ({ borrowed, share }) => borrowed && borrowed / Math.max(share, 1);
  const mapped = ({ resource }) => resource === cluster.resource;
  const limited = quotas.filter((quota) => quota.share !== null || mapped(quota));
  return limited.sort((a, b) => over(b) - over(a) || mapped(b) - mapped(a));
}

function row(queue) {
  const { name, parent, depth, closed, running, waiting } = queue;
  const indent = place().order === "tree" ? Math.min(depth, 5) * 16 : 0;
  const quotas = quotasOf(queue);
  return h(
    "div.queue",
    null,
    h(
      "div",
      { style: { paddingLeft: `${indent}px` } },
      h("b", null, linkTo("queue", name)),
      closed && badge("closed"),
      h("div.soft.small", null, parent && `in ${parent}`),
      h("div.soft.small", null, `${number(running)} running, ${number(waiting)} waiting`),
    ),
    h("div.quotas", null, quotas.length ? quotas.map(quotaBar) : h("span.soft", null, "No quota")),
  );
}

export function quotaBar(quota) {
  const { flavor, resource, share, used, borrowed, held } = quota;
  const show = (value) => amount(resource, value);
  const scale = Math.max(share ?? 0, used + held);
  const use =
    share === null ? quantity(resource, used) : `${show(used)} of ${quantity(resource, share)}`;
  const extra = [borrowed && `${show(borrowed)} borrowed`, held && `${show(held)} held`];
  return h(
    "div.quota",
    null,
    h(
      "div.caption.small",
      null,
      h("span", null, use, flavor && h("span.soft", null, ` · ${flavor}`)),
      h("span.soft", null, joined(extra)),
    ),
    h(
      "div.bar.tall",
      { "aria-hidden": true },
      share !== null && segment("share", share, scale),
      segment("used", used - borrowed, scale),
      segment("borrowed", borrowed, scale),
      segment("held", held, scale),
    ),
    borrowed && h("div.lenders.soft.small", null, lenders(quota)),
  );
}

function lenders({ resource, lenders, lender_count }) {
  if (!lender_count) return "No queue has idle share to lend";
  const each = ({ queue, idle }, index) => [
    index ? ", " : "Lent by ",
    linkTo("queue", queue),
    ` (${amount(resource, idle)} idle)`,
  ];
  const shown = lenders.slice(0, 3);
  const left = lender_count - shown.length;
  return [shown.map(each), left && ` and ${number(left)} more`];
}

bind($("queue-search"), "match", "page");
bind($("queue-order"), "order", "page");
