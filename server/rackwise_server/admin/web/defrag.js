// What could move so that a gang starts or a domain is empty, as arrows on the map.

import { cluster, domainAt, domainNamed, movesOf, nodesOf } from "./cluster.js";
import { $, fill, h } from "./dom.js";
import { destination } from "./effects.js";
import { Feed, server } from "./feeds.js";
import { counted, shortName } from "./format.js";
import { awaited, facts, listRow, offsetOf, PAGE, pager, rows, domainLink } from "./parts.js";
import { go, place } from "./place.js";

const HINTS = { level: "A level", domain: "A rack or block", workload: "namespace/name" };

let followed = "";

const moves = new Feed({
  ask: ({ tab, goal, target }) =>
    tab === "defrag" &&
    HINTS[goal] &&
    target &&
    cluster.tree && { goal, target, tree: cluster.tree },
  load: async ({ goal, target, tree }, { get }) =>
    get(
      "v1/moves",
      goal === "domain" ? { tree, path: domainNamed(target).path } : { [goal]: target },
    ),
  life: 60_000,
});

const arrival = (victim) => ({ assignments: victim.moves_to });

export function defragLights() {
  if (!moves.value) return {};
  const { plan, victim_nodes } = moves.value;
  const { only } = place();
  const chosen = plan.victims.filter((victim) => !only || victim.workload === only);
  const freed = !plan.workload && plan.span?.tree === cluster.tree && domainAt(plan.span.path);
  return {
    reserved: freed ? cluster.names.slice(freed.start, freed.end) : nodesOf(plan),
    victims: chosen.flatMap((victim) => victim_nodes[victim.workload]),
    planned: chosen.map(arrival).flatMap(nodesOf),
    moves: chosen.flatMap((each) => movesOf(victim_nodes[each.workload], nodesOf(arrival(each)))),
    names: { reserved: "Room that is made", victims: "Moves from", planned: "Moves to" },
  };
}

export function drawDefrag() {
  const { goal, target } = place();
  if (followed !== goal + target) [$("goal").value, $("target").value] = [goal || "level", target];
  followed = goal + target;
  $("target").placeholder =
    $("goal").value === "level" ? lowestLevel() : (HINTS[$("goal").value] ?? "");
  if (!target) return fill($("plan"));
  if (!moves.value) return fill($("plan"), awaited(moves, "Working it out…"));
  const { plan, header } = moves.value;
  const first = offsetOf("from");
  fill(
    $("plan"),
    header.revision < server.revision &&
      h("p.outdated", null, "The cluster has changed since this answer. Working it out again…"),
    h("p.verdict", null, plan.reason.message),
    facts(plan.span?.path.length && ["Room in", domainLink(plan.span)]),
    plan.victims.length && [
      pager("from", plan.victims.length, "move"),
      rows(plan.victims.slice(first, first + PAGE).map(row)),
    ],
  );
}

function row(victim) {
  const name = victim.workload;
  const from = moves.value.victim_nodes[name];
  return listRow({
    name,
    code: victim.already_leaving ? "leaving" : "moves",
    about: [
      `From ${from.length > 4 ? counted(from.length, "node") : from.join(", ")}`,
      destination(arrival(victim)),
    ],
    chosen: name === place().only,
    onclick: () => go({ only: name === place().only ? "" : name, view: "map" }),
  });
}

const lowestLevel = () => shortName(cluster.domains.at(-1)?.level ?? "") || HINTS.level;

$("defrag").onsubmit = (event) => {
  event.preventDefault();
  const goal = $("goal").value;
  const target = $("target").value.trim() || (goal === "level" ? lowestLevel() : "");
  go({ view: "map", goal, target, from: "", only: "" });
};
$("goal").onchange = drawDefrag;
