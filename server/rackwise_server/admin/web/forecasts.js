// When the workloads on show will start.

import { Feed, now } from "./feeds.js";
import { clock, fromNow, joined } from "./format.js";

const FRESH_MS = 15_000;

const watchers = [];

/** `names` returns those that a part of the page shows. */
export const watchForecasts = (names) => watchers.push(names);

const forecasts = new Feed({
  ask() {
    const names = [...new Set(watchers.flatMap((each) => each()))].sort();
    return names.length && names;
  },
  load: (workload, { get }) => get("page/forecasts", { workload }),
  life: 2000,
});

/** Nothing if it is recent. A costly forecast is given again for a while, and must say so. */
export const asOf = (time) =>
  now() - Date.parse(time) > FRESH_MS && `as of ${clock(time, { seconds: true })}`;

export function forecastOf(name) {
  const found = forecasts.last?.forecasts.find((each) => each.workload === name);
  return found && { ...found, as_of: asOf(forecasts.last.time) };
}

export const forecastWords = (forecast) => joined(start(forecast), forecast.as_of);

function start({ start_by, expected_start, reason }) {
  if (!start_by)
    return expected_start ? `Expected to start ${fromNow(expected_start)}` : "Start unknown";
  if (fromNow(start_by) === "now")
    return reason?.code === "FITS" ? "Can start now" : "Starts once its room is free";
  const sooner = expected_start && clock(expected_start) !== clock(start_by);
  const expected = sooner ? `; expected ${fromNow(expected_start)}` : "";
  return `Starts by ${clock(start_by)}, ${fromNow(start_by)}${expected}`;
}
