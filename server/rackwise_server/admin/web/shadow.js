// Another scheduler's preemptions, against what Rackwise would have evicted.

import { $, fill, h } from "./dom.js";
import { Feed } from "./feeds.js";
import { clock, counted, number } from "./format.js";
import { awaited, badge, nothing, pager, paging, rows, segment, tally } from "./parts.js";
import { bind } from "./place.js";

const preemptions = new Feed({
  ask: ({ view, judged }) => view === "shadow" && { judged, ...paging("page") },
  load: (question, { get }) => get("v1/preemptions", question),
  // Recording one does not change the revision.
  life: 3000,
});

export function drawShadow() {
  if (!preemptions.value) return fill($("shadow"), awaited(preemptions));
  const { totals, total } = preemptions.value;
  if (!totals.count)
    return fill($("shadow"), nothing("No bridge in shadow mode has seen a preemption yet."));
  fill(
    $("shadow"),
    headline(totals),
    pager("page", total, "preemption"),
    rows(preemptions.value.preemptions.map(row)),
  );
}

function headline({ since, count, fewer, same, more, actual_gpus, planned_gpus }) {
  const judged = fewer + same + more;
  return [
    h(
      "p.verdict",
      null,
      judged
        ? `In ${counted(judged, "preemption")} that could be judged since ${clock(since)}, the other scheduler evicted ${counted(actual_gpus, "GPU")}. Rackwise would have evicted ${number(planned_gpus)}.`
        : "No preemption could be judged yet.",
    ),
    h(
      "div.summary",
      null,
      tally(fewer, "with fewer GPUs", "good"),
      tally(same, "with as many", "plain"),
      tally(more, "with more", "bad"),
      tally(count - judged, "not judged", "warn"),
    ),
  ];
}

function verdict(actual, planned) {
  if (!planned) return badge("not judged", "warn");
  const saved = actual.gpus - planned.gpus;
  if (!saved) return badge("as many");
  return badge(
    `${number(Math.abs(saved))} ${saved > 0 ? "fewer" : "more"}`,
    saved > 0 ? "good" : "bad",
  );
}

function row({ time, scheduler, preemptor, actual, planned, reason }) {
  const most = Math.max(actual.gpus, planned?.gpus ?? 0);
  const side = (who, kind, { gpus, victims, victim_count }) => {
    const left = victim_count - victims.length;
    const names = victims.join(", ") + (left > 0 ? ` and ${number(left)} more` : "");
    return h(
      "div.quota.small",
      null,
      h("span", null, `${who}: ${counted(gpus, "GPU")}`),
      h("div.bar", { "aria-hidden": true }, segment(kind, gpus, most)),
      h("span.soft", null, names || "Nobody"),
    );
  };
  const title = h(
    "span",
    null,
    h("b", null, preemptor || "An unknown preemptor"),
    h("span.soft.small", null, ` · ${clock(time)}`),
  );
  return h(
    "li.problem",
    null,
    h("span.caption", null, title, verdict(actual, planned)),
    h(
      "div.quotas",
      null,
      side(scheduler || "The other scheduler", "victims", actual),
      planned ? side("Rackwise", "used", planned) : h("p.why.soft", null, reason),
    ),
  );
}

bind($("judged"), "judged", "page");
