// Queues as bars of share, use and borrowing, each under its parent.

import { get } from "./api.js";
import { cluster } from "./cluster.js";
import { $, amount, badge, fill, h, nothing, number, segment, unitOf } from "./dom.js";

const MOST_QUEUES = 60;

export const loadQueues = () =>
  get("v1/queues", { page_size: MOST_QUEUES, search: $("queue-search").value });

export function drawQueues({ queues, next_page_token }) {
  const names = new Set(queues.map((queue) => queue.name));
  const drawn = new Set();
  const rows = (queue, depth, scales) => {
    if (drawn.has(queue)) return [];
    drawn.add(queue);
    const children = queues.filter((other) => other.parent === queue.name);
    return [row(queue, depth, scales), children.map((child) => rows(child, depth + 1, scales))];
  };
  // One scale for each resource, so that bars can be compared.
  const scales = new Map();
  for (const { resource, share, used, held } of queues.flatMap((queue) => queue.quotas)) {
    scales.set(resource, Math.max(scales.get(resource) ?? 0, share ?? 0, used + held));
  }
  // Queues in a cycle have no root, and come last.
  const tops = [...queues.filter((queue) => !names.has(queue.parent)), ...queues];
  fill(
    $("queues"),
    tops.map((queue) => rows(queue, 0, scales)),
    !queues.length &&
      nothing(
        $("queue-search").value
          ? "No queue has that in its name."
          : "There are no queues, so no quota applies.",
      ),
    next_page_token && nothing(`These are the first ${MOST_QUEUES}. Search for the others.`),
  );
}

function row(queue, depth, scales) {
  const chosen = queue.quotas.filter((quota) => quota.resource === cluster.resource);
  const quotas = chosen.length ? chosen : queue.quotas.slice(0, 1);
  return h(
    "div.queue",
    null,
    h(
      "div",
      { style: { paddingLeft: `${Math.min(depth, 5) * 16}px` } },
      h("b", null, queue.name),
      queue.closed && badge("closed", "bad"),
      h(
        "div.soft.small",
        null,
        `${number(queue.running)} running, ${number(queue.waiting)} waiting`,
      ),
    ),
    h(
      "div",
      null,
      quotas.map((quota) => bar(quota, scales.get(quota.resource))),
      !quotas.length && h("span.soft.small", null, "No quota"),
    ),
  );
}

function bar({ flavor, resource, share, used, borrowed, held }, scale) {
  const show = (value) => amount(resource, value);
  const of = share === null ? "" : ` of ${show(share)}`;
  return h(
    "div.quota",
    null,
    h(
      "div.caption.small",
      null,
      h(
        "span",
        null,
        `${show(used)}${of} ${unitOf(resource)}`,
        flavor && h("span.soft", null, ` · ${flavor}`),
      ),
      h(
        "span.soft",
        null,
        [borrowed && `${show(borrowed)} borrowed`, held && `${show(held)} held`]
          .filter(Boolean)
          .join(", "),
      ),
    ),
    h(
      "div.bar.tall",
      { "aria-hidden": true },
      share !== null && segment("share", share, scale),
      segment("used", used - borrowed, scale),
      segment("borrowed", borrowed, scale),
      segment("held", held, scale),
    ),
  );
}
