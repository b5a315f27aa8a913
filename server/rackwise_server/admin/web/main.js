// Keeps the page current: one refresh at a time, and a slow server is asked less often.

import { forgetToken, get, hasToken, Refusal, setToken } from "./api.js";
import { cluster, loadCluster, totals } from "./cluster.js";
import { drawDetail, loadDetail } from "./detail.js";
import { $, amount, fill, h, number, shortName, unitOf } from "./dom.js";
import { drawList, drawProblems, explainSome, loadList, loadProblems } from "./lists.js";
import { drawMap } from "./map.js";
import { go, place } from "./place.js";
import { drawQueues, loadQueues } from "./queues.js";
import { whatIfLights } from "./what-if.js";

const PAUSE_MS = 2000;
const THEME = "rackwise-theme";

const seen = { map: "", queues: "", detail: "", drawn: "" };
let detail = null;
let wake = () => {};
let wanted = false;
let returnTo = null;

function refreshSoon() {
  wanted = true;
  wake();
}

/** Runs `load` unless it has already succeeded for the same `inputs`. */
async function once(part, inputs, load) {
  const key = JSON.stringify(inputs);
  if (seen[part] === key) return;
  await load();
  seen[part] = key;
}

async function refresh() {
  const here = place();
  // This probe says whether the token will do, without a refusal in the browser's console.
  const { header } = await get("healthz");
  showSignIn(!header);
  if (!header) return;
  await once("map", [header, here.tree, here.resource], () => loadCluster(here));
  await Promise.all([
    once(
      "detail",
      [header, here.workload, here.node],
      async () => (detail = await loadDetail(here)),
    ),
    once("queues", [header, cluster.resource, $("queue-search").value], async () => {
      drawQueues(await loadQueues());
      drawProblems(await loadProblems());
    }),
  ]);
  await once("drawn", [seen.map, seen.detail], drawCluster);
  drawStatus(header);
  const list = await loadList(here.tab);
  if (!list || place().tab !== here.tab) return;
  drawList(list);
  await explainSome(list);
  if (place().tab === here.tab) drawList(list);
}

function drawCluster() {
  const { workload, node, tab } = place();
  const current = detail?.name === (node || workload) ? detail : null;
  const opened = current && $("detail").dataset.name !== current.name;
  const hadFocus = $("detail").contains(document.activeElement);
  if (opened && !hadFocus) returnTo = document.activeElement.dataset.key;
  drawFigures();
  drawChoice($("tree"), cluster.trees, cluster.tree);
  drawChoice($("resource"), cluster.resources, cluster.resource);
  drawMap(current?.lights ?? (tab === "what-if" ? whatIfLights() : {}));
  drawDetail(current);
  $("detail").dataset.name = current?.name ?? "";
  if (opened) $("detail").focus();
  if (!current && hadFocus)
    [...document.querySelectorAll("[data-key]")].find((e) => e.dataset.key === returnTo)?.focus();
}

function drawChoice(select, options, value) {
  fill(
    select,
    options.map((option) => h("option", { value: option }, option)),
  );
  Object.assign(select, { value, hidden: options.length < 2 });
}

function drawFigures() {
  const { resource, domains, names, cordoned, not_ready } = cluster;
  const sums = totals(domains[0]);
  const lowest = domains.filter((domain) => domain.parent && !domain.children.length);
  const most = lowest.reduce((best, domain) => Math.max(best, totals(domain).free), 0);
  const unwell = [
    cordoned.size && `${number(cordoned.size)} cordoned`,
    not_ready.size && `${number(not_ready.size)} not ready`,
  ];
  const figure = (term, value, note) =>
    h("div", null, h("dt", null, term), h("dd", null, value, h("span", null, note)));
  fill(
    $("figures"),
    figure(
      "Nodes",
      number(names.length),
      unwell.filter(Boolean).join(", ") || (names.length > 0 && "all ready"),
    ),
    sums.allocatable > 0 && [
      figure(
        "In use",
        `${Math.round((100 * sums.used) / sums.allocatable)}%`,
        `${amount(resource, sums.used)} of ${amount(resource, sums.allocatable)}`,
      ),
      figure("Free", amount(resource, sums.free), unitOf(resource)),
      lowest.length > 0 &&
        figure(
          `Most free in one ${shortName(lowest[0].level) || "domain"}`,
          amount(resource, most),
          unitOf(resource),
        ),
    ],
  );
}

function drawStatus({ revision, stale_sources }) {
  const stale =
    stale_sources.length > 0 &&
    `Out of touch: ${stale_sources.join(", ")}. What is shown may be old, and nobody is evicted meanwhile.`;
  announce(`${stale ? "Stale" : "Live"} · revision ${revision}`, stale);
}

function announce(pulse, alarm) {
  fill($("pulse"), pulse);
  $("pulse").className = `pulse ${alarm ? "bad" : "good"}`;
  fill($("alarm"), alarm);
  $("alarm").hidden = !alarm;
}

function showSignIn(needed) {
  const appears = needed && $("sign-in").hidden;
  $("sign-in").hidden = !needed;
  $("main").hidden = needed;
  $("sign-out").hidden = needed || !hasToken();
  $("refused").hidden = !hasToken();
  if (needed) announce("Not signed in", false);
  if (appears) $("token").focus();
}

function drawTabs() {
  const { tab } = place();
  for (const button of $("tabs").children) {
    button.ariaSelected = button.dataset.tab === tab;
    button.tabIndex = button.dataset.tab === tab ? 0 : -1;
  }
  if ($("list").dataset.tab !== tab) fill($("list"));
  $("list").dataset.tab = tab;
  $("what-if").hidden = tab !== "what-if";
  $("list-panel").hidden = tab === "what-if";
  $("search").hidden = tab === "decisions";
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.dataset.theme = dark ? "light" : "dark"));
  drawMap();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
$("theme").onclick = switchTheme;
$("tree").onchange = (event) => go({ tree: event.target.value, path: [] });
$("resource").onchange = (event) => go({ resource: event.target.value });
$("search").oninput = $("queue-search").oninput = document.onvisibilitychange = refreshSoon;
$("tabs").onclick = ({ target }) =>
  target.dataset.tab && go({ tab: target.dataset.tab, workload: "", node: "" });
$("tabs").onkeydown = ({ key, target }) => {
  const next = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling }[
    key
  ];
  next?.focus();
  next?.click();
};
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken($("token").value.trim());
  $("token").value = "";
  refreshSoon();
};
$("sign-out").onclick = () => (forgetToken(), location.reload());
addEventListener("keydown", ({ key }) => key === "Escape" && go({ workload: "", node: "" }));
addEventListener("hashchange", () => {
  drawTabs();
  if (cluster.domains.length) drawCluster();
  refreshSoon();
});

async function keepCurrent() {
  for (;;) {
    const began = performance.now();
    wanted = false;
    try {
      if (!document.hidden) await refresh();
    } catch (error) {
      if (!(error instanceof Refusal)) console.error(error);
      announce(
        "Not updating",
        `The page could not be updated, and will keep trying: ${error.message}`,
      );
    }
    const pause = Math.max(PAUSE_MS, 4 * (performance.now() - began));
    if (!wanted)
      await new Promise((resolve) => setTimeout((wake = resolve), Math.min(pause, 30_000)));
  }
}

drawTabs();
keepCurrent();
