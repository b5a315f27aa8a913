// Use by queue over time, as stacked columns, and the totals for the period.

import { cluster } from "./cluster.js";
import { $, fill, h } from "./dom.js";
import { Feed } from "./feeds.js";
import { amount, clock, day, quantity, unitOf } from "./format.js";
import { awaited, linkTo, nothing, offsetOf, PAGE, pager } from "./parts.js";
import { bind } from "./place.js";

const HOUR = 3_600_000;

const usage = new Feed({
  ask: ({ view, period }) =>
    view === "usage" && cluster.tree && { period, resource: cluster.resource },
  load: (question, { get }) => get("page/usage", question),
  life: 15_000,
});

export function drawUsage() {
  if (!usage.value) return fill($("usage"), awaited(usage));
  const { resource, queues, series } = usage.value;
  if (!queues.length)
    return fill($("usage"), nothing(`No use of ${unitOf(resource)} is recorded in this period.`));
  const first = offsetOf("page");
  fill(
    $("usage"),
    chart(usage.value),
    h(
      "div.legend",
      null,
      series.map((each, i) => h("span", null, h(`i.swatch.${colour(each, i)}`), nameOf(each))),
    ),
    pager("page", queues.length, "queue"),
    table(resource, queues.slice(first, first + PAGE), queues),
  );
}

const colour = ({ queue }, index) => (queue === null ? "others" : `series-${index}`);
const nameOf = ({ queue }) => (queue === null ? "Others" : queue || "No queue");

/** The least of 1, 2 or 5 times a power of ten, or of two for bytes, that is not below the value. */
function ceiling(resource, value) {
  if (/i$/.test(amount(resource, 2 ** 20))) return 2 ** Math.ceil(Math.log2(value));
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 5, 6, 8, 10].find((each) => each * power >= value);
}

function chart({ resource, times, series }) {
  const sums = times.map((_, index) => series.reduce((sum, each) => sum + each.means[index], 0));
  const top = ceiling(resource, Math.max(1, ...sums));
  const column = (time, index) =>
    h(
      "div",
      null,
      series.map((each, rank) => {
        const mean = each.means[index];
        const title = `${nameOf(each)}: ${quantity(resource, mean)} from ${clock(time)}`;
        return (
          mean &&
          h(`i.${colour(each, rank)}`, {
            title,
            style: { height: `${((100 * mean) / top).toFixed(2)}%` },
          })
        );
      }),
    );
  const long = Date.parse(times.at(-1)) - Date.parse(times[0]) > 72 * HOUR;
  const every = Math.ceil(times.length / 7);
  const label = (time, index) =>
    h("span", null, index % every === 0 && (long ? day(time) : clock(time)));
  return h(
    "div.chart.small.soft",
    { role: "img", "aria-label": `Mean ${unitOf(resource)} in use, by queue` },
    h(
      "div.scale",
      null,
      [top, top / 2, 0].map((value) => h("span", null, amount(resource, value))),
    ),
    h("div.columns", null, times.map(column)),
    h("div"),
    h("div.times", null, times.map(label)),
  );
}

function table(resource, shown, all) {
  const total = all.reduce((sum, each) => sum + each.used_hours, 0);
  const unit = unitOf(resource).replace(/PUs$/, "PU");
  const heads = ["Queue", `${unit}-hours`, "Part of all", "Lost to eviction"];
  const row = ({ queue, used_hours, lost_hours }) => [
    queue ? linkTo("queue", queue) : "No queue",
    amount(resource, used_hours),
    `${total ? Math.round((100 * used_hours) / total) : 0}%`,
    amount(resource, lost_hours),
  ];
  return h(
    "table",
    null,
    h(
      "thead",
      null,
      h(
        "tr",
        null,
        heads.map((head) => h("th", null, head)),
      ),
    ),
    h(
      "tbody",
      null,
      shown.map((each) =>
        h(
          "tr",
          null,
          row(each).map((cell) => h("td", null, cell)),
        ),
      ),
    ),
  );
}

bind($("period"), "period", "page");
