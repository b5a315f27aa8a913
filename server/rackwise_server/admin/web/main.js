// The frame: which view and which tab show, and the drawing of each.

import { cluster } from "./cluster.js";
import { drawDecisions } from "./decisions.js";
import { defragLights, drawDefrag } from "./defrag.js";
import { detailLights, drawDetail } from "./detail.js";
import { $, fill, h } from "./dom.js";
import { onChange, update } from "./feeds.js";
import { counts, drawFigures } from "./figures.js";
import { number } from "./format.js";
import { drawWorkloads } from "./lists.js";
import { drawMap, redrawMap } from "./map.js";
import { go, NO_DETAIL, place, showTab, showView } from "./place.js";
import { drawProblems } from "./problems.js";
import { keepBeating } from "./pulse.js";
import { drawQueues } from "./queues.js";
import { drawSearch } from "./search.js";
import { drawShadow } from "./shadow.js";
import { drawTimeline } from "./timeline.js";
import { drawUsage } from "./usage.js";
import { drawWhatIf, whatIfLights } from "./what-if.js";

const THEME = "rackwise-theme";

const VIEWS = new Map([
  ["map", () => drawMap(detailLights() ?? TABS.get(place().tab)?.lights?.() ?? {})],
  ["queues", drawQueues],
  ["timeline", drawTimeline],
  ["usage", drawUsage],
  ["shadow", drawShadow],
  ["problems", drawProblems],
]);
const TABS = new Map([
  ["waiting", { panel: "list-panel", draw: drawWorkloads }],
  ["running", { panel: "list-panel", draw: drawWorkloads }],
  ["decisions", { panel: "list-panel", draw: drawDecisions }],
  ["what-if", { panel: "what-if", draw: drawWhatIf, lights: whatIfLights }],
  ["defrag", { panel: "defrag", draw: drawDefrag, lights: defragLights }],
]);

function draw() {
  const { view, tab } = place();
  if (!VIEWS.has(view) || !TABS.has(tab)) return go({ view: "", tab: "" }, { replace: true });
  drawFrame(place());
  drawFigures();
  drawSearch();
  TABS.get(tab).draw();
  VIEWS.get(view)();
  drawDetail();
}

function drawFrame({ view, tab, of }) {
  for (const button of $("views").children) button.ariaCurrent = button.dataset.view === view;
  for (const name of VIEWS.keys()) $(`${name}-view`).hidden = name !== view;
  for (const button of $("tabs").children) {
    button.ariaSelected = button.dataset.tab === tab;
    button.tabIndex = button.dataset.tab === tab ? 0 : -1;
  }
  for (const { panel } of TABS.values()) $(panel).hidden = panel !== TABS.get(tab).panel;
  $("decision-filters").hidden = tab !== "decisions";
  $("of").hidden = !of || tab === "decisions";
  fill($("of"), `Only the queue ${of} ×`);
  $("to-shadow").hidden = !counts.value?.preemptions && view !== "shadow";
  fill($("problem-count"), counts.value?.problems && number(counts.value.problems));
  if (!cluster.tree) return;
  drawChoice($("tree"), cluster.trees, cluster.tree);
  for (const id of ["resource", "usage-resource"])
    drawChoice($(id), cluster.resources, cluster.resource);
}

function drawChoice(select, options, value) {
  fill(
    select,
    options.map((option) => h("option", { value: option }, option)),
  );
  select.hidden = options.length < 2;
  if (select.value !== value && select !== document.activeElement) select.value = value;
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.dataset.theme = dark ? "light" : "dark"));
  redrawMap();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
$("theme").onclick = switchTheme;
$("tree").onchange = ({ target }) => go({ tree: target.value, path: [] });
$("resource").onchange = $("usage-resource").onchange = ({ target }) =>
  go({ resource: target.value });
$("of").onclick = () => go({ of: "", from: "" });
for (const button of $("views").children) button.onclick = () => showView(button.dataset.view);
for (const button of $("tabs").children) button.onclick = () => showTab(button.dataset.tab);
$("tabs").onkeydown = ({ key, target }) => {
  const neighbours = {
    ArrowLeft: target.previousElementSibling,
    ArrowRight: target.nextElementSibling,
  };
  neighbours[key]?.focus();
  neighbours[key]?.click();
};
addEventListener("keydown", ({ key }) => key === "Escape" && go(NO_DETAIL));
addEventListener("hashchange", update);
// The side column and the notices stick just below the header, whose height varies.
new ResizeObserver(([{ target }]) =>
  document.body.style.setProperty("--top", `${target.offsetHeight}px`),
).observe($("top"));

onChange(draw);
keepBeating();
