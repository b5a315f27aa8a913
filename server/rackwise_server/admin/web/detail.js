// The panel about one workload or one node, and which nodes it lights up.

import { get, unlessGone } from "./api.js";
import { cluster, homeOf } from "./cluster.js";
import {
  $,
  age,
  amount,
  capitalised,
  counted,
  fill,
  h,
  number,
  quantity,
  segment,
  words,
} from "./dom.js";
import { shapeOf, tag, workloadLink } from "./lists.js";
import { go } from "./place.js";
import { drainNode } from "./what-if.js";

const MOST_VICTIMS = 24;

export const nodesOf = (record) => record?.assignments.flatMap((each) => each.nodes) ?? [];

const loadWorkload = (name) =>
  get("v1/workload", { name }).then((reply) => reply.workload, unlessGone);

export async function nodesOfWorkloads(names) {
  const found = await Promise.all(names.slice(0, MOST_VICTIMS).map(loadWorkload));
  return found.flatMap((workload) => Object.keys(workload?.nodes ?? {}));
}

export async function loadDetail({ workload: name, node }) {
  if (node) {
    const reply = await get("v1/nodes", { name: node, tree: cluster.tree }).catch(unlessGone);
    return { name: node, node: reply?.nodes[0] };
  }
  if (!name) return null;
  const [workload, why] = await Promise.all([
    loadWorkload(name),
    get("v1/explain", { workload: name }).catch(unlessGone),
  ]);
  const hold = workload?.standing?.hold;
  const victims = hold
    ? (why?.awaited ?? [])
    : (why?.plan?.victims.map((each) => each.workload) ?? []);
  const lights = {
    pods: Object.keys(workload?.nodes ?? {}),
    planned: nodesOf(hold ?? why?.plan),
    victims: await nodesOfWorkloads(victims),
  };
  return { name, workload, why, victims, lights };
}

export function drawDetail(detail) {
  $("detail").hidden = !detail;
  if (!detail) return fill($("detail"));
  const { name, node, why } = detail;
  const close = () => go({ workload: "", node: "" });
  fill(
    $("detail"),
    h(
      "div.head",
      null,
      h("h2", null, name),
      why && tag(why.state),
      h("button.close", { onclick: close, "aria-label": "Close", "data-key": "close" }, "×"),
    ),
    node
      ? aboutNode(node)
      : why
        ? aboutWorkload(detail)
        : h("p.soft", null, "It no longer exists."),
  );
}

const facts = (...pairs) =>
  h(
    "dl.facts",
    null,
    pairs.filter(Boolean).map(([term, ...value]) => [h("dt", null, term), h("dd", null, value)]),
  );

const lines = (items) => items.map((item) => h("div", null, item));

function links(names, total = names.length) {
  const shown = names.slice(0, MOST_VICTIMS);
  return lines([
    ...shown.map(workloadLink),
    total > shown.length && `and ${number(total - shown.length)} more`,
  ]);
}

function whereabouts(names) {
  const positions = names
    .map((name) => cluster.positions.get(name))
    .filter((each) => each !== undefined);
  const size = counted(new Set(names).size, "node");
  if (!positions.length) return size;
  let domain = homeOf(positions[0]);
  while (positions.some((each) => each < domain.start || each >= domain.end))
    domain = domain.parent;
  const { path } = domain;
  const zoom = h(
    "button.link",
    { onclick: () => go({ path }), "data-key": "zoom" },
    path.join(" › "),
  );
  return path.length ? [`${size} in `, zoom] : size;
}

function shortage({ queue, flavor, resource, needed, available, borrowers }) {
  const most = Object.entries(borrowers)
    .sort(([, a], [, b]) => b - a)
    .slice(0, 5);
  return lines([
    `Needs ${quantity(resource, needed)}${flavor && ` (${flavor})`}; ${amount(resource, available)} left under ${queue}`,
    ...most.map(([name, value]) =>
      h("span.soft", null, `${name} borrows ${amount(resource, value)}`),
    ),
  ]);
}

function aboutWorkload({ workload, why, victims, lights }) {
  const weighed =
    why.plan?.outcome === "pending" && (why.filters.length > 0 || why.shortages.length > 0);
  const line = ({ kind, time, reason }) =>
    h(
      "li",
      null,
      h(
        "span.caption",
        null,
        h("b", null, capitalised(words(kind))),
        h("span.soft.small", null, age(time)),
      ),
      h("span.why", null, reason.message),
    );
  return [
    workload &&
      h(
        "p.soft.small",
        null,
        [shapeOf(workload), workload.queue, `priority ${workload.priority}`, workload.mode]
          .filter(Boolean)
          .join(" · "),
      ),
    h("p.verdict", null, why.reason.message),
    facts(
      lights.pods.length && ["Runs on", whereabouts(lights.pods)],
      lights.planned.length && [
        workload?.standing?.hold ? "Holds" : "Would go to",
        whereabouts(lights.planned),
      ],
      victims.length && [why.awaited.length ? "Waits for" : "Would evict", links(victims)],
      why.evicted_by && ["Evicted for", workloadLink(why.evicted_by)],
      weighed && [
        "Fits now",
        `${number(why.largest_fit)} of ${counted(workload?.waiting ?? 0, "pod")}`,
      ],
      why.shortages.length && ["Quota", why.shortages.map(shortage)],
      weighed &&
        why.filters.length && [
          "Ruled out",
          lines(why.filters.map((each) => `${counted(each.removed, "node")} ${each.name}`)),
        ],
      why.ahead_count && ["Ahead of it", links(why.ahead, why.ahead_count)],
    ),
    workload?.story.length > 0 &&
      h("ol.story", { "aria-label": "Story" }, workload.story.toReversed().map(line)),
  ];
}

function aboutNode(node) {
  const use = ([resource, size]) => {
    const used = node.used[resource] ?? 0;
    return h(
      "div.quota",
      null,
      h(
        "div.caption.small",
        null,
        h("span", null, resource),
        h("span.soft", null, `${amount(resource, used)} / ${amount(resource, size)}`),
      ),
      h(
        "div.bar",
        null,
        segment("used", used, size),
        segment("held", node.held[resource] ?? 0, size),
      ),
    );
  };
  const condition = [node.not_ready ? "Not ready" : "Ready", node.cordoned && ", cordoned"];
  return [
    Object.entries(node.allocatable).map(use),
    facts(
      ["Condition", condition],
      ["Workloads", node.workloads.length ? links(node.workloads) : "None"],
      node.taints.length && [
        "Taints",
        lines(node.taints.map((t) => h("code", null, `${t.key}=${t.value}:${t.effect}`))),
      ],
      [
        "Labels",
        lines(
          Object.entries(node.labels).map(([key, value]) => h("code", null, `${key}=${value}`)),
        ),
      ],
    ),
    h(
      "button",
      { onclick: () => drainNode(node.name), "data-key": "drain" },
      "What if it is drained?",
    ),
  ];
}
