// The cluster in a few numbers, each a way to the view that explains it.

import { cluster, totals } from "./cluster.js";
import { $, fill, h } from "./dom.js";
import { Feed } from "./feeds.js";
import { amount, counted, number, quantity, shortName, unitOf } from "./format.js";
import { domainLink, link } from "./parts.js";
import { go, showTab } from "./place.js";

export const counts = new Feed({
  ask: () => true,
  load: (_, { get }) => get("page/counts"),
  life: 5000,
});

const figure = (term, value, note) =>
  h("div", null, h("dt", null, term), h("dd", null, value, h("span", null, note)));

let drawn = "";

export function drawFigures() {
  const inputs = JSON.stringify([cluster.loads, counts.value]);
  if (!cluster.domains.length || inputs === drawn) return;
  drawn = inputs;
  const { resource, domains, names, cordoned, not_ready } = cluster;
  const { allocatable, used, free } = totals(domains[0]);
  const unwell = [
    cordoned.size && `${number(cordoned.size)} cordoned`,
    not_ready.size && `${number(not_ready.size)} not ready`,
  ];
  const health = unwell.filter(Boolean).join(", ") || (names.length && "all ready");
  fill(
    $("figures"),
    figure("Nodes", number(names.length), health),
    allocatable && [
      figure(
        "In use",
        `${Math.round((100 * used) / allocatable)}%`,
        `${quantity(resource, free)} free`,
      ),
      roomiest(),
    ],
    counts.value && work(counts.value),
  );
}

function roomiest() {
  const { resource, domains, tree } = cluster;
  const lowest = domains.filter((domain) => domain.parent && !domain.children.length);
  if (!lowest.length) return null;
  const frees = lowest.map((domain) => totals(domain).free);
  const best = frees.reduce((most, free, index) => (free > frees[most] ? index : most), 0);
  const { level, path } = lowest[best];
  const where = frees[best]
    ? [`${unitOf(resource)} in `, domainLink({ tree, path })]
    : unitOf(resource);
  return figure(
    `Most free in one ${shortName(level) || "domain"}`,
    amount(resource, frees[best]),
    where,
  );
}

function work({ waiting, running, damaged, borrowing }) {
  const over = () => go({ view: "queues", order: "over_share", match: "", page: "" });
  const hurt = link(`${number(damaged)} damaged`, () => showTab("running", { of: "" }));
  return [
    figure("Running", number(running), damaged ? h("b.bad", null, hurt) : "none damaged"),
    figure(
      "Waiting",
      number(waiting),
      borrowing && link(`${counted(borrowing, "queue")} over share`, over),
    ),
  ];
}
