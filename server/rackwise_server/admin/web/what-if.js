// The what-if form and its forecast.

import { post } from "./api.js";
import { cluster, domainAt } from "./cluster.js";
import { $, counted, fill, h, nothing, number } from "./dom.js";
import { listRow } from "./lists.js";
import { drawMap } from "./map.js";
import { go, place } from "./place.js";

const [MOST_SUGGESTIONS, MOST_ROWS] = [30, 50];
const GROUPS = { displaced: "Displaced", started: "Would start", waiting: "Left waiting" };

/** By label: {node} or {tree, path}. */
const drains = new Map();
let forecast = null;
let chosen = null;
let asked = 0;

const labelOf = (domain) => domain.path.join("/");

function drainedNodes() {
  return [...drains.values()].flatMap(({ node, tree, path }) => {
    if (node) return [node];
    const domain = domainAt(path);
    return tree === cluster.tree && domain.path.length === path.length
      ? cluster.names.slice(domain.start, domain.end)
      : [];
  });
}

export function whatIfLights() {
  const plans = chosen ? [chosen] : forecast ? [...forecast.displaced, ...forecast.started] : [];
  const planned = plans.flatMap((plan) => plan.assignments.flatMap((each) => each.nodes));
  return { drained: drainedNodes(), planned };
}

export function drainNode(node) {
  drains.set(node, { node });
  go({ tab: "what-if", node: "", workload: "" });
  ask();
}

function complain(message) {
  fill($("forecast"), h("p.fault", { role: "alert" }, message));
  return false;
}

/** Takes what is typed, and returns whether it was understood. */
function addDrain() {
  const text = $("drain").value.trim();
  if (!text) return true;
  const below = cluster.domains.slice(1);
  const exact = below.filter((domain) => labelOf(domain) === text);
  const domains = exact.length ? exact : below.filter((domain) => domain.name === text);
  if (cluster.positions.has(text)) drains.set(text, { node: text });
  else if (domains.length === 1)
    drains.set(labelOf(domains[0]), { tree: cluster.tree, path: domains[0].path });
  else if (domains.length)
    return complain(
      `Several domains are named ${text}. Give the whole path, such as ${labelOf(domains[0])}.`,
    );
  else return complain(`${cluster.tree} has no node or domain named ${text}.`);
  $("drain").value = "";
  show(null);
  return true;
}

function suggest() {
  const text = $("drain").value;
  const names = [...cluster.domains.slice(1).map(labelOf), ...cluster.names].filter((name) =>
    name.includes(text),
  );
  fill(
    $("places"),
    names.slice(0, MOST_SUGGESTIONS).map((value) => h("option", { value })),
  );
}

async function ask() {
  if (!addDrain()) return;
  show(null);
  const [turn, all] = [asked, [...drains.values()]];
  fill($("forecast"), nothing("Working it out…"));
  try {
    const reply = await post("v1/what-if", {
      drain_nodes: all.filter((each) => each.node).map((each) => each.node),
      drain_domains: all.filter((each) => each.path),
      manifests: $("manifests").value,
    });
    if (turn === asked) show(reply);
  } catch (error) {
    if (turn === asked) complain(error.message);
  }
}

function show(reply, plan = null) {
  [forecast, chosen, asked] = [reply, plan, asked + 1];
  const chip = (label) => {
    const onclick = () => (drains.delete(label), show(null), $("drain").focus());
    return h(
      "button.chip",
      { type: "button", onclick, "aria-label": `Do not drain ${label}` },
      label,
      " ×",
    );
  };
  fill($("drains"), [...drains.keys()].map(chip));
  // The rows hold on to their plans, so those of an earlier answer must not be kept.
  if (!plan) fill($("forecast"));
  fill(
    $("forecast"),
    reply && Object.keys(GROUPS).map(group),
    reply?.drained_pods.filter(needsAttention).slice(0, MOST_ROWS).map(drainedPod),
    reply?.notes.map(nothing),
    reply?.truncated &&
      nothing("There was too much to work through, so some workloads are not listed."),
    reply && nothing(`As of revision ${reply.header.revision}.`),
  );
  if (place().tab === "what-if") drawMap(whatIfLights());
}

const needsAttention = (pod) => pod.blocked_by || !pod.workload;

function drainedPod(pod) {
  const fate = pod.blocked_by
    ? `the disruption budget ${pod.blocked_by} would stall the drain`
    : "it is in no workload, so no new place is sought for it";
  return nothing(`Pod ${pod.name} on ${pod.node}: ${fate}.`);
}

function group(name) {
  const plans = forecast[name];
  const row = (plan) => {
    const nodes = [...new Set(plan.assignments.flatMap((each) => each.nodes))];
    const where = nodes.length > 4 ? counted(nodes.length, "node") : nodes.join(", ");
    const facts = nodes.length > 0 && [`To ${where}`, plan.span?.path.join(" › ")];
    const code = plan.outcome === "pending" ? plan.reason.code : plan.outcome;
    const onclick = () => show(forecast, plan === chosen ? null : plan);
    return listRow({
      name: plan.workload,
      key: `${name} ${plan.workload}`,
      code,
      facts,
      reason: plan.reason,
      chosen: plan === chosen,
      onclick,
    });
  };
  return h(
    "section",
    { "aria-label": GROUPS[name] },
    h("h3", null, GROUPS[name], h("span.soft", null, ` ${number(plans.length)}`)),
    h("ul.rows", null, plans.slice(0, MOST_ROWS).map(row)),
    plans.length > MOST_ROWS && nothing(`And ${number(plans.length - MOST_ROWS)} more.`),
  );
}

function writeExample() {
  const size = cluster.allocatable.find((each) => each > 0) ?? 1;
  const request = `${JSON.stringify(cluster.resource || "cpu")}: ${size}${cluster.resource === "cpu" ? "m" : ""}`;
  $("manifests").value = [
    "apiVersion: rackwise/v1",
    "kind: Workload",
    "metadata: {name: trial}",
    "spec:",
    "  podSets:",
    "    - count: 2",
    `      requests: {${request}}`,
  ].join("\n");
}

$("what-if").onsubmit = (event) => (event.preventDefault(), ask());
$("what-if").onreset = () => (drains.clear(), show(null));
$("add-drain").onclick = addDrain;
$("drain").oninput = $("drain").onfocus = suggest;
$("example").onclick = writeExample;
