// The panel about one workload, node, queue or reservation, and which nodes it lights up.

import { unlessGone } from "./api.js";
import { cluster } from "./cluster.js";
import { $, fill, h, keyed } from "./dom.js";
import { Feed } from "./feeds.js";
import { amount, counted, quantity } from "./format.js";
import { watchForecasts } from "./forecasts.js";
import { awaited, badge, facts, lines, link, linkTo, segment } from "./parts.js";
import { whereabouts, workloadLinks } from "./parts.js";
import { go, NO_DETAIL, place, showTab } from "./place.js";
import { quotaBar } from "./queues.js";
import { reservationFacts } from "./timeline.js";
import { workloadDetail } from "./workload.js";

/** Each loads one by its name. That gives `draw`, and perhaps `code` and `lights`; or null. */
const KINDS = {
  node: nodeDetail,
  workload: workloadDetail,
  queue: queueDetail,
  reservation: reservationDetail,
};

function subject(here = place()) {
  const kind = Object.keys(KINDS).find((each) => here[each]);
  return kind && { kind, name: here[kind], tree: here.tree };
}

const GONE = { draw: () => h("p.soft", null, "It does not exist.") };

const detail = new Feed({
  ask: subject,
  load: async ({ kind, name }, { get }) => (await KINDS[kind](name, get).catch(unlessGone)) ?? GONE,
  life: 3000,
});

watchForecasts(() => (detail.value?.waits ? [place().workload] : []));

export const detailLights = () => detail.value?.lights;

let returnTo = null;

export function drawDetail() {
  const [panel, shown] = [$("detail"), subject()];
  const opened = shown && panel.dataset.name !== shown.name;
  const hadFocus = panel.contains(document.activeElement);
  if (opened && !hadFocus) returnTo = document.activeElement.dataset.key;
  panel.hidden = !shown;
  panel.dataset.name = shown?.name ?? "";
  const close = { onclick: () => go(NO_DETAIL), "aria-label": "Close", "data-key": "close" };
  const code = detail.value?.code;
  fill(
    panel,
    shown && [
      h(
        "div.head",
        null,
        h("h2", null, shown.name),
        code && badge(code),
        h("button.close", close, "×"),
      ),
      detail.value?.draw() ?? awaited(detail),
    ],
  );
  if (opened) {
    panel.focus({ preventScroll: true });
    panel.scrollIntoView({ block: "nearest" });
  }
  if (!shown && hadFocus) keyed(returnTo)?.focus();
}

async function nodeDetail(name, get) {
  const [node] = (await get("v1/nodes", { name, tree: cluster.tree ?? "" })).nodes;
  return node && { code: node.not_ready && "not ready", draw: () => aboutNode(node) };
}

function aboutNode(node) {
  const use = ([resource, size]) => {
    const used = node.used[resource] ?? 0;
    const numbers = `${amount(resource, used)} / ${amount(resource, size)}`;
    return h(
      "div.quota",
      null,
      h("div.caption.small", null, h("span", null, resource), h("span.soft", null, numbers)),
      h(
        "div.bar",
        null,
        segment("used", used, size),
        segment("held", node.held[resource] ?? 0, size),
      ),
    );
  };
  const barePod = ({ name, requests }) => {
    const takes = Object.entries(requests).map((each) => quantity(...each));
    return [name, " ", h("span.soft", null, takes.join(", "))];
  };
  const code = (texts) => lines(texts.map((text) => h("code", null, text)));
  const drain = { view: "map", ask: "1", drain: [node.name], manifests: "" };
  return [
    Object.entries(node.allocatable).map(use),
    facts(
      ["Condition", node.not_ready ? "Not ready" : "Ready", node.cordoned && ", cordoned"],
      ["Where", whereabouts([node.name])],
      ["Workloads", node.workloads.length ? workloadLinks(node.workloads) : "None"],
      node.bare_pods.length && ["Bare pods", lines(node.bare_pods.map(barePod))],
      node.taints.length && [
        "Taints",
        code(node.taints.map((t) => `${t.key}=${t.value}:${t.effect}`)),
      ],
      ["Labels", code(Object.entries(node.labels).map((pair) => pair.join("=")))],
    ),
    h(
      "button",
      { onclick: () => showTab("what-if", drain), "data-key": `drain ${node.name}` },
      "What if it is drained?",
    ),
  ];
}

async function queueDetail(name, get) {
  const [queue] = (await get("v1/queues", { name })).queues;
  const list = (text, tab) =>
    link(text, () => showTab(tab, { of: name, queue: name }), `${tab} ${name}`);
  const draw = () => [
    queue.quotas.map(quotaBar),
    facts(
      queue.parent && ["Parent", linkTo("queue", queue.parent)],
      queue.strict_fifo && ["Order", "Strict: none starts before the first"],
      ["Waiting", list(counted(queue.waiting, "workload"), "waiting")],
      ["Running", list(counted(queue.running, "workload"), "running")],
      ["History", list("Its decisions", "decisions")],
    ),
  ];
  return queue && { code: queue.closed && "closed", draw };
}

async function reservationDetail(name, get) {
  const { reservation, nodes, obstructed } = await get("page/reservation", { name });
  const lights = { reserved: nodes, victims: obstructed, names: { victims: "In the way" } };
  return { lights, draw: () => reservationFacts(reservation) };
}
