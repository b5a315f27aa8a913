// A what-if's answer: warnings, then what was asked about, then who suffers, then the rest.

import { nodesOf } from "./cluster.js";
import { h } from "./dom.js";
import { update } from "./feeds.js";
import { forecastWords } from "./forecasts.js";
import { counted, number } from "./format.js";
import { listRow, nothing, rows, tally } from "./parts.js";
import { go, place } from "./place.js";
import { reservationFacts } from "./timeline.js";

const ROWS_AT_A_TIME = 20;

/** For each list, how many rows have been asked for. */
const lengths = new Map();

export function effects(reply) {
  const { displaced, started, waiting, regardless, submitted, delayed } = reply;
  const stranded = displaced.filter((plan) => !plan.assignments.length);
  const notes = reply.notes.map((note) => note.replace(/^manifests: /, ""));
  const warnings = [...notes, ...reply.problems.map((each) => each.reason.message)];
  const pods = reply.drained_pods.filter((pod) => pod.blocked_by || !pod.workload);
  pods.sort((a, b) => Boolean(b.blocked_by) - Boolean(a.blocked_by));
  const others = (plans) => plans.filter((plan) => !submitted.includes(plan.workload));
  const [late, lost] = [new Set(delayed), new Set(displaced)];
  const row = (plan) => {
    const own = plan.assignments.length
      ? lost.has(plan)
        ? "moves"
        : plan.outcome
      : plan.reason.code;
    const fate = stranded.includes(plan) ? "stranded" : late.has(plan.workload) && "delayed";
    return planRow(plan, fate || own);
  };
  return [
    h(
      "div.lead",
      null,
      group("Warnings", warnings, (text) => h("li.warning", null, text)),
      group("Your workloads", submitted, (name) => ownRow(name, reply)),
      group("Your reservations", reply.reservations, (each) =>
        h("li.problem", null, h("b", null, each.name), reservationFacts(each)),
      ),
      h(
        "div.summary",
        null,
        tally(displaced.length, "displaced", "warn"),
        tally(stranded.length, "stranded", "bad"),
        tally(started.length, "would start", "good"),
        tally(delayed.length, "delayed", "warn"),
      ),
      reply.truncated && nothing("There was too much to work through, so some are not listed."),
    ),
    group("Displaced", others(displaced), row),
    group("Pods that need attention", pods, podRow),
    group("Would start", others(started), row),
    group("Left waiting", others(waiting), row, Math.max(3, Math.min(late.size, ROWS_AT_A_TIME))),
    group("Start or are evicted in any case", regardless, row, 0),
    nothing(`As of revision ${reply.header.revision}.`),
  ];
}

function group(title, items, draw, usual = ROWS_AT_A_TIME) {
  const length = lengths.get(title) ?? usual;
  const onclick = () => (lengths.set(title, length + 2 * ROWS_AT_A_TIME), update());
  const more = `Show more (${number(items.length - length)} left)`;
  return (
    items.length &&
    h(
      "section",
      { "aria-label": title },
      h("h3", null, title, h("span.soft", null, ` ${number(items.length)}`)),
      rows(items.slice(0, length).map((item) => draw(item))),
      items.length > length &&
        h("button.more", { type: "button", onclick, "data-key": title }, more),
    )
  );
}

export function destination(plan) {
  const nodes = [...new Set(nodesOf(plan))];
  return (
    nodes.length && `To ${nodes.length > 4 ? counted(nodes.length, "node") : nodes.join(", ")}`
  );
}

function planRow(plan, code, extra) {
  const name = plan.workload;
  return listRow({
    name,
    code,
    about: plan.assignments.length && [destination(plan), plan.span?.path.join(" › ")],
    why: plan.reason.message,
    extra,
    chosen: name === place().only,
    onclick: () => go({ only: name === place().only ? "" : name, view: "map" }),
  });
}

function ownRow(name, { displaced, started, waiting, replaced, forecasts }) {
  const plan = [...displaced, ...started, ...waiting].find((each) => each.workload === name);
  const forecast = forecasts.find((each) => each.workload === name);
  const extra = [
    forecast && h("span.when.small", null, forecastWords(forecast)),
    replaced.includes(name) && h("span.warning", null, "It replaces the workload of that name."),
  ];
  if (!plan) return listRow({ name, why: "it has no pods to place", extra });
  return planRow(plan, plan.outcome === "pending" ? plan.reason.code : plan.outcome, extra);
}

function podRow({ name, node, blocked_by }) {
  const fate = blocked_by
    ? `the disruption budget ${blocked_by} would stall the drain`
    : "it is in no workload, so no new place is sought for it";
  return h("li.problem.why", null, `${name} on ${node}: ${fate}.`);
}

addEventListener("submit", () => lengths.clear());
