// The lists of waiting and of running workloads.

import { unlessGone } from "./api.js";
import { $, fill, h } from "./dom.js";
import { Feed } from "./feeds.js";
import { age, counted, fromNow, shapeOf } from "./format.js";
import { forecastOf, forecastWords, watchForecasts } from "./forecasts.js";
import { awaited, listRow, nothing, offsetOf, pager, paging, rows } from "./parts.js";
import { place } from "./place.js";

const LISTS = {
  waiting: { state: ["pending", "holding"], order: "turn" },
  running: { state: ["running", "evicting"], order: "recent" },
};

const list = new Feed({
  ask: ({ tab, of }) => LISTS[tab] && { ...LISTS[tab], queue: of, ...paging("from") },
  load: (question, { get }) => get("v1/workloads", question),
  life: 3000,
});

const isWaiting = ({ state }) => LISTS.waiting.state.includes(state);
const waiting = () => list.value?.workloads.filter(isWaiting) ?? [];

/** The list has reasons only for the workloads that Rackwise admits. The rest need explaining. */
const reasons = new Feed({
  ask: () => waiting().flatMap(({ name, reason }) => (reason ? [] : [name])),
  async load(names, { get }) {
    const found = new Map();
    for (const workload of names)
      found.set(workload, (await get("v1/explain", { workload }).catch(unlessGone))?.reason);
    return found;
  },
  life: 3000,
});

watchForecasts(() => waiting().map(({ name }) => name));

export function drawWorkloads() {
  const { tab, of } = place();
  if (!list.value) return fill($("list"), awaited(list));
  const { workloads, total } = list.value;
  fill(
    $("list"),
    total || offsetOf("from")
      ? [pager("from", total, "workload"), rows(workloads.map(row))]
      : nothing(`Nothing is ${tab}${of && ` in ${of}`}.`),
  );
}

/** Its state in a word, or the reason for which it waits. */
export function conditionOf({ state, failed_nodes, standing }, reason) {
  if (failed_nodes.length) return "damaged";
  if (standing?.hold?.start_by) return "booked";
  return (state === "pending" && reason?.code) || state;
}

function row(workload, index) {
  const { name, queue, priority, failed_nodes, end_time, standing } = workload;
  const waits = isWaiting(workload);
  const reason = waits ? (workload.reason ?? reasons.last?.get(name)) : standing?.eviction?.reason;
  const booking = standing?.hold?.start_by && { start_by: standing.hold.start_by };
  const forecast = waits && (forecastOf(name) ?? booking);
  const lost = failed_nodes.length && `${counted(failed_nodes.length, "node")} lost or not ready`;
  return listRow({
    name,
    rank: waits && offsetOf("from") + index + 1,
    code: conditionOf(workload, reason),
    about: [
      shapeOf(workload),
      queue,
      `priority ${priority}`,
      end_time ? `ends ${fromNow(end_time)}` : age(workload.create_time),
    ],
    why: lost || (!standing?.hold?.start_by && reason?.message),
    extra: forecast && h("span.when.small", null, forecastWords(forecast)),
    chosen: name === place().workload,
  });
}
