// The what-if form. Its question is in the address, and is asked again when the cluster changes.

import { unlessGone } from "./api.js";
import { cluster, domainNamed, labelOf, movesOf, nodesOf } from "./cluster.js";
import { $, fill, h } from "./dom.js";
import { effects } from "./effects.js";
import { Feed, server, update } from "./feeds.js";
import { awaited } from "./parts.js";
import { go, place } from "./place.js";

const MOST_SUGGESTIONS = 30;
/** Browsers cut addresses off at a few megabytes, so longer manifests stay in this tab. */
const [LONGEST_LINKED, UNLINKED] = [100_000, "(too long for a link)"];
const LOST = new Error("The manifests were too long for a link. Paste them again.");

let unlinked = "";
let typo = null;
let followed = "";
let scrollsToAnswer = false;

const textOf = ({ manifests }) => (manifests === UNLINKED ? unlinked : manifests);

/** Whether the address stands for manifests that this tab does not have. */
const isLost = ({ manifests }) => manifests === UNLINKED && !unlinked;

const answer = new Feed({
  ask(here) {
    const isAsked = here.tab === "what-if" && here.ask && !isLost(here);
    return isAsked && cluster.tree && [cluster.tree, here.drain, textOf(here)];
  },
  async load([tree, drain, manifests], { post }) {
    const drain_nodes = drain.filter((label) => cluster.positions.has(label));
    const domains = drain.filter((label) => !cluster.positions.has(label)).map(domainNamed);
    const drain_domains = domains.map(({ path }) => ({ tree, path }));
    const reply = await post(
      "v1/what-if",
      JSON.stringify({ drain_nodes, drain_domains, manifests }),
    );
    const drained = domains.flatMap(({ start, end }) => cluster.names.slice(start, end));
    return { ...reply, drained: [...drain_nodes, ...drained] };
  },
  life: 60_000,
});

/** When the pasted workloads would start, if they must wait. A forecast knows of no drain. */
const later = new Feed({
  ask(here) {
    const { submitted = [], waiting = [] } = answer.value ?? {};
    return !here.drain.length && submitted.includes(waiting[0]?.workload) && textOf(here);
  },
  load: (manifests, { post }) => post("v1/forecast", manifests).catch(unlessGone),
  life: 60_000,
});

export function whatIfLights() {
  if (!answer.value) return {};
  const { displaced, started, displaced_from, drained } = answer.value;
  const { only } = place();
  const chosen = (plans) => plans.filter((plan) => !only || plan.workload === only);
  const sources = (plan) => displaced_from[plan.workload];
  const evicted = chosen(started).flatMap((plan) => plan.victims.map((each) => each.workload));
  const victims = displaced.filter((plan) => !only || [only, ...evicted].includes(plan.workload));
  const left = (plan) => {
    const repaired = plan.reason.code === "REPAIRED" && drained.length;
    return sources(plan).filter((node) => !repaired || drained.includes(node));
  };
  return {
    drained,
    planned: chosen([...displaced, ...started]).flatMap(nodesOf),
    victims: victims.flatMap(left),
    moves: only ? chosen(displaced).flatMap((plan) => movesOf(left(plan), nodesOf(plan))) : [],
    names: { victims: "Displaced from here" },
  };
}

export function drawWhatIf() {
  const here = place();
  // Only a change of address overwrites what is being typed.
  if (followed !== here.manifests) $("manifests").value = textOf(here);
  followed = here.manifests;
  fill($("drains"), here.drain.map(chip));
  const { value } = answer;
  const isOld = Boolean(value) && value.header.revision < server.revision;
  const isEdited = Boolean(value) && $("manifests").value !== textOf(here);
  $("answer").classList.toggle("old", isOld || isEdited);
  $("outdated").hidden = !isOld && !isEdited;
  fill(
    $("outdated"),
    isEdited
      ? "The manifests have been edited since this answer."
      : "The cluster has changed since this answer. Working it out again…",
  );
  const error = typo ?? (isLost(here) && LOST);
  if (error || !here.ask) return fill($("answer"), error && awaited({ error }));
  fill(
    $("answer"),
    value
      ? effects({ ...value, forecasts: later.value?.forecasts ?? [] })
      : awaited(answer, "Working it out…"),
  );
  if (value && scrollsToAnswer) $("answer").firstChild.scrollIntoView({ block: "nearest" });
  scrollsToAnswer &&= !value;
}

function chip(label) {
  const onclick = () => {
    go({ drain: place().drain.filter((each) => each !== label), ask: "" });
    $("drain").focus();
  };
  const properties = { type: "button", onclick, "aria-label": `Do not drain ${label}` };
  return h("button.chip", properties, label, " ×");
}

/** Puts the form in the address, unless what is typed as a drain is not understood. */
function take({ ask }) {
  const [typed, text] = [$("drain").value.trim(), $("manifests").value];
  try {
    const label = typed && (cluster.positions.has(typed) ? typed : labelOf(domainNamed(typed)));
    [typo, scrollsToAnswer, $("drain").value] = [null, ask, ""];
    const manifests = text.length > LONGEST_LINKED ? UNLINKED : text;
    if (manifests === UNLINKED) unlinked = text;
    go({ drain: [...new Set([...place().drain, label])], manifests, ask: ask && "1", only: "" });
  } catch (error) {
    typo = error;
  }
  update();
}

function suggest() {
  const text = $("drain").value.toLowerCase();
  const names = [...cluster.domains.slice(1).map(labelOf), ...cluster.names];
  const found = names.filter((name) => name.toLowerCase().includes(text));
  fill(
    $("places"),
    found.slice(0, MOST_SUGGESTIONS).map((value) => h("option", { value })),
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

$("what-if").onsubmit = (event) => (event.preventDefault(), take({ ask: true }));
$("what-if").onreset = () => ((typo = null), go({ drain: [], manifests: "", ask: "", only: "" }));
$("add-drain").onclick = () => take({ ask: false });
$("drain").oninput = $("drain").onfocus = suggest;
$("example").onclick = writeExample;
