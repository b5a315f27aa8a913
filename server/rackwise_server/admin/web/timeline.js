// Reservations, bookings and forecasts, as bars along the time from now on.

import { $, fill, h } from "./dom.js";
import { Feed, now } from "./feeds.js";
import { asOf, forecastWords } from "./forecasts.js";
import { clock, counted, day, duration, fromNow, joined, number } from "./format.js";
import {
  awaited,
  domainLink,
  facts,
  linkTo,
  nothing,
  pager,
  paging,
  workloadLinks,
} from "./parts.js";

const [MINUTE, HOUR] = [60_000, 3_600_000];
const STEPS = [5, 15, 30]
  .map((n) => n * MINUTE)
  .concat([1, 2, 3, 6, 12, 24, 48, 168, 720].map((n) => n * HOUR));
const MOST_TICKS = 8;

const timeline = new Feed({
  ask: ({ view }) => view === "timeline" && paging("page"),
  load: (question, { get }) => get("page/timeline", question),
  life: 2000,
});

export function drawTimeline() {
  if (!timeline.value) return fill($("timeline"), awaited(timeline, "Working it out…"));
  const { entries, total, unknown, truncated, time } = timeline.value;
  const axis = axisFor(entries);
  fill(
    $("timeline"),
    !time && h("p.outdated", null, "The forecasts are being worked out…"),
    asOf(time) && nothing(`The forecasts are ${asOf(time)}.`),
    total
      ? [pager("page", total, "row"), ruler(axis), entries.map((entry) => row(entry, axis))]
      : time &&
          nothing("There is no reservation, and no start is known. Forecasts need time limits."),
    unknown &&
      nothing(
        `Waiting with no known start: ${number(unknown)}${truncated ? " or more" : ""}. The details of each say why.`,
      ),
  );
}

/** From now to past the last start. A far reservation is cut off, not to squeeze the starts. */
function axisFor(entries) {
  const from = Math.floor(now() / MINUTE) * MINUTE;
  const starts = entries.filter((each) => each.forecast);
  const reach = (some, field) =>
    Math.max(0, ...some.map((each) => Date.parse(each[field]) - from || 0));
  const near = Math.max(HOUR, 1.25 * reach(starts, "start"));
  const all = 1.05 * Math.max(near, reach(entries, "end"), 1.2 * reach(entries, "start"));
  const length = starts.length ? Math.min(all, 3 * near) : all;
  const step = STEPS.find((each) => length / each <= MOST_TICKS) ?? length / MOST_TICKS;
  const zone = new Date(from).getTimezoneOffset() * MINUTE;
  const ticks = [];
  for (let t = Math.ceil((from - zone) / step) * step + zone; t < from + length; t += step)
    ticks.push(t);
  const at = (time) => Math.max(0, Math.min(100, (100 * (time - from)) / length));
  return { at, ticks, step };
}

const percent = (value) => `${value.toFixed(1)}%`;

function ruler({ at, ticks, step }) {
  const label = (time) =>
    at(time) > 7 &&
    at(time) < 95 &&
    h(
      "span.tick",
      { style: { left: percent(at(time)) } },
      step < 24 * HOUR ? clock(time) : day(time),
    );
  return h(
    "div.lane.ruler.soft.small",
    null,
    h("div"),
    h("div.track", null, "Now", ticks.map(label)),
  );
}

function row({ name, start, end, forecast, reservation }, { at, ticks }) {
  const [begins, ends] = [Date.parse(start), end ? Date.parse(end) : Infinity];
  const bar = (kinds, from, to, title) =>
    h(`i.${kinds}`, {
      title,
      style: { left: percent(at(from)), width: percent(at(to) - at(from)) },
    });
  const kind = reservation ? "reserved" : forecast.booked ? "held" : "used";
  const words = reservation ? period(reservation) : forecastWords(forecast);
  const sooner = forecast?.expected_start && Date.parse(forecast.expected_start);
  const about = reservation
    ? [
        counted(reservation.node_count, "node"),
        reservation.in_the_way_count && `${number(reservation.in_the_way_count)} in the way`,
      ]
    : [fromNow(start), forecast.booked && "booked", forecast.span?.path.at(-1)];
  return h(
    "div.lane",
    null,
    h(
      "div",
      null,
      linkTo(reservation ? "reservation" : "workload", name),
      h("div.soft.small", null, joined(about)),
    ),
    h(
      "div.track",
      { role: "img", "aria-label": words },
      ticks.map((time) => h("i.grid", { style: { left: percent(at(time)) } })),
      forecast && bar("wait", 0, begins),
      sooner && sooner < begins && bar(`span.maybe.${kind}`, sooner, begins, words),
      at(begins) < 100
        ? bar(`span.${kind}${at(ends) < 100 ? "" : ".open"}`, begins, ends, words)
        : h("span.beyond.soft.small", null, `${clock(start)} ›`),
    ),
  );
}

function period({ start_time, end_time }) {
  if (!end_time) return `From ${clock(start_time)}, until it is deleted`;
  const length = duration(Date.parse(end_time) - Date.parse(start_time));
  return `${clock(start_time)} to ${clock(end_time)} (${length})`;
}

export function reservationFacts(reservation) {
  const { queues, node_count, span, in_the_way, in_the_way_count } = reservation;
  const obstacles = workloadLinks(
    in_the_way.map((each) => each.workload),
    in_the_way_count,
  );
  return facts(
    ["When", period(reservation)],
    ["Nodes", number(node_count), span?.path.length && [" in ", domainLink(span)]],
    [
      "For",
      queues.length
        ? queues.map((name) => h("div", null, linkTo("queue", name)))
        : "Nobody: maintenance",
    ],
    ["In the way", in_the_way_count ? obstacles : "Nothing"],
  );
}
