// The details of a workload: why it is where it is, when it starts, and its story.

import { unlessGone } from "./api.js";
import { nodesOf } from "./cluster.js";
import { h } from "./dom.js";
import { forecastOf, forecastWords } from "./forecasts.js";
import { age, amount, capitalised, clock, counted, fromNow, joined } from "./format.js";
import { number, quantity, shapeOf, words } from "./format.js";
import { conditionOf } from "./lists.js";
import { facts, lines, linkTo, whereabouts, workloadLinks } from "./parts.js";
import { showTab } from "./place.js";

export async function workloadDetail(name, get) {
  const why = await get("v1/explain", { workload: name });
  // A deleted workload is still explained.
  const gone = why.reason.code === "DELETED";
  const workload = gone ? null : (await get("v1/workload", { name }).catch(unlessGone))?.workload;
  const hold = workload?.standing?.hold;
  const lights = {
    pods: Object.keys(workload?.nodes ?? {}),
    planned: nodesOf(hold ?? why.plan),
    victims: Object.values(why.victim_nodes).flat(),
    names: hold && { planned: hold.start_by ? "Booked for it" : "Held for it" },
  };
  return {
    code: workload ? conditionOf(workload) : why.state,
    waits: workload?.waiting > 0 && ["pending", "holding"].includes(workload.state),
    lights,
    draw: () => [
      workload &&
        h(
          "p.soft.small",
          null,
          joined(shapeOf(workload), `priority ${workload.priority}`, workload.mode),
        ),
      h("p.verdict", null, why.reason.message),
      facts(
        ...whereFacts(workload, lights),
        ...whenFacts(name, workload),
        ...whyFacts(workload, why),
      ),
      why.state === "pending" &&
        ["FRAGMENTED", "NO_ROOM"].includes(why.reason.code) &&
        defragButton(name),
      workload?.story.length &&
        h("ol.story", { "aria-label": "Story" }, workload.story.toReversed().map(storyLine)),
    ],
  };
}

function whereFacts(workload, { pods, planned }) {
  const hold = workload?.standing?.hold;
  const claim = hold?.start_by ? "Has booked" : hold ? "Holds" : "Would go to";
  return [
    workload?.queue && ["Queue", linkTo("queue", workload.queue)],
    pods.length && ["Runs on", whereabouts(pods)],
    workload?.failed_nodes.length && [
      "Lost",
      h("span.fault", null, workload.failed_nodes.join(", ")),
    ],
    planned.length && [claim, whereabouts(planned)],
  ];
}

function whenFacts(name, workload) {
  const forecast = workload?.waiting && forecastOf(name);
  const end = workload?.end_time;
  const unknown = forecast && !forecast.start_by && h("div.soft", null, forecast.reason.message);
  return [
    end && ["Ends by", `${clock(end)}, ${fromNow(end)}`],
    forecast && ["Forecast", forecastWords(forecast), unknown],
    forecast?.waits_for?.length &&
      !workload.standing?.hold?.victims.length && ["After", workloadLinks(forecast.waits_for)],
  ];
}

function whyFacts(workload, why) {
  const { plan, filters, shortages, largest_fit } = why;
  const weighed = plan?.outcome === "pending" && filters.length + shortages.length > 0;
  const victims = Object.keys(why.victim_nodes);
  const removed = ({ removed, name }) => `${counted(removed, "node")} ${name}`;
  return [
    victims.length && [why.awaited.length ? "Waits for" : "Would evict", workloadLinks(victims)],
    why.evicted_by && ["Evicted for", linkTo("workload", why.evicted_by)],
    weighed && ["Fits now", `${number(largest_fit)} of ${counted(workload?.waiting ?? 0, "pod")}`],
    shortages.length && ["Quota", shortages.map(shortage)],
    weighed && filters.length && ["Ruled out", lines(filters.map(removed))],
    why.ahead_count && ["Ahead of it", workloadLinks(why.ahead, why.ahead_count)],
  ];
}

function shortage({ queue, flavor, resource, needed, available, borrowers }) {
  const most = Object.entries(borrowers)
    .sort(([, a], [, b]) => b - a)
    .slice(0, 5);
  return lines([
    `Needs ${quantity(resource, needed)}${flavor && ` (${flavor})`}; ${amount(resource, available)} left under ${queue}`,
    ...most.map(([name, value]) => [linkTo("queue", name), ` borrows ${amount(resource, value)}`]),
  ]);
}

function defragButton(target) {
  const onclick = () => showTab("defrag", { view: "map", goal: "workload", target });
  return h("button", { onclick, "data-key": `defrag ${target}` }, "What could move to make room?");
}

const storyLine = ({ kind, time, reason }) =>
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
