// The heat map: a tile for each domain below the one in view, and at the bottom one for each node.

import { cluster, domainAt, totals } from "./cluster.js";
import { $, fill, h, keyed } from "./dom.js";
import { amount, counted, number, shortName, unitOf } from "./format.js";
import { MARKS, paint, palette, partsOf, pitchFor } from "./paint.js";
import { link, nothing, segment } from "./parts.js";
import { go, place, show } from "./place.js";

const TILES_AT_A_TIME = 240;
const MOST_ARROWS = 200;
const [GAP, PADDING, MAP_HEIGHT, CAPTION_HEIGHT] = [10, 26, 560, 58];

let shown = { path: "", count: TILES_AT_A_TIME };
let lit = {};
let drawn = "";

/** `lights` has the names of nodes for some of the kinds in MARKS, `moves` has pairs of
 * them, and `names` has other words for the legend. */
export function drawMap(lights) {
  const { view, path, node } = place();
  const inputs = JSON.stringify([cluster.loads, view, path, node, lights, $("map").clientWidth]);
  if (inputs === drawn) return;
  [drawn, lit] = [inputs, lights];
  redrawMap();
}

export function redrawMap() {
  if (!cluster.domains.length || place().view !== "map") return;
  const lights = lit;
  const domain = domainAt(place().path);
  const path = JSON.stringify(domain.path);
  const moved = shown.path !== path;
  const hadFocus = [$("map"), $("crumbs")].some((part) => part.contains(document.activeElement));
  if (moved) shown = { path, count: TILES_AT_A_TIME };
  const marks = marksOf(lights);
  const children = domain.children.slice(0, shown.count);
  const own = Math.min(domain.ownEnd - domain.start, shown.count);
  const nodes = Array.from({ length: own }, (_, index) => nodeTile(domain.start + index, marks));
  const flat = !children.length && domain.end - domain.start > TILES_AT_A_TIME;

  drawCrumbs(domain);
  fill(
    $("map"),
    flat && h("div.field", null, h("canvas", { role: "img", "aria-label": "Every node" })),
    children.length > 0 &&
      h(
        "div.tiles",
        null,
        children.map((child) => domainTile(child, marks)),
      ),
    nodes.length > 0 && h("div.nodes", null, nodes),
    !children.length &&
      !own &&
      nothing("No nodes here yet. Send some with `rackwise apply`, or try `rackwise demo`."),
  );
  drawArrows(lights.moves ?? [], paintTiles(flat ? [domain] : children, marks, flat));
  const left = domain.children.length - children.length + domain.ownEnd - domain.start - own;
  const more = () => ((shown.count += TILES_AT_A_TIME), redrawMap());
  fill(
    $("map-more"),
    left > 0 &&
      h("button.more", { onclick: more, "data-key": "more" }, `Show more (${number(left)} left)`),
  );
  drawLegend(lights);
  if (moved && hadFocus) $("map").querySelector("button")?.focus({ preventScroll: true });
}

function marksOf(lights) {
  const marks = new Map();
  for (const kind of Object.keys(MARKS)) {
    for (const name of new Set(lights[kind])) {
      const position = cluster.positions.get(name);
      if (position !== undefined) marks.set(position, [...(marks.get(position) ?? []), kind]);
    }
  }
  return marks;
}

function drawCrumbs(domain) {
  const crumbs = [];
  for (let above = domain.parent; above; above = above.parent) {
    const { name, path } = above;
    crumbs.unshift(
      link(name, () => go({ path }), JSON.stringify(path)),
      h("span.soft", null, "›"),
    );
  }
  const level = domain.children[0]?.level;
  const inside =
    domain.children.length && `${counted(domain.children.length, shortName(level) || "domain")}, `;
  const size = `${inside || ""}${counted(domain.end - domain.start, "node")}`;
  const title = domain.parent || domain.children.length ? domain.name : "All nodes";
  fill($("crumbs"), crumbs, h("h2", null, title), h("span.soft", null, size));
}

function usage({ used, allocatable }) {
  const { resource } = cluster;
  return `${amount(resource, used)} / ${amount(resource, allocatable)}`;
}

function domainTile(domain, marks) {
  const sums = totals(domain);
  let marked = 0;
  for (let position = domain.start; marks.size && position < domain.end; position++) {
    marked += marks.has(position);
  }
  const percent = sums.allocatable ? `${Math.round((100 * sums.used) / sums.allocatable)}%` : "";
  return h(
    `button.tile${marked ? ".lit" : ""}`,
    { onclick: () => go({ path: domain.path }), "data-key": JSON.stringify(domain.path) },
    h(
      "span.caption",
      null,
      h("b", { title: domain.name }, domain.name),
      h("span.soft", null, percent),
    ),
    h("canvas", { "aria-hidden": true }),
    h(
      "span.caption.soft.small",
      null,
      h("span", null, `${amount(cluster.resource, sums.free)} free`),
      marked > 0 && h("span.count", null, counted(marked, "node")),
    ),
  );
}

function conditionOf(position) {
  const flags = ["not_ready", "cordoned", "held"].filter((flag) => cluster[flag].has(position));
  return flags.join(", ").replace("_", " ");
}

function nodeTile(position, marks) {
  const name = cluster.names[position];
  const sums = totals({ start: position, end: position + 1 });
  const kinds = marks.get(position) ?? [];
  return h(
    ["button.tile.node", ...kinds, marks.size && !kinds.length ? "dim" : "plain"].join("."),
    { onclick: () => show("node", name), "data-key": name, "aria-pressed": place().node === name },
    h("span.caption", null, h("b", { title: name }, name)),
    h("span.bar", null, segment("used", sums.used, sums.allocatable)),
    h(
      "span.caption.soft.small",
      null,
      h("span", null, usage(sums)),
      h(
        "span.condition",
        null,
        kinds.map((kind) => h(`i.swatch.${kind}`, { title: MARKS[kind] })),
        conditionOf(position),
      ),
    ),
  );
}

/** Returns each canvas with its `centreOf`. */
function paintTiles(domains, marks, flat) {
  const full = $("map").clientWidth;
  if (!domains.length || !full) return [];
  const columns = Math.min(
    Math.max(4, Math.ceil(Math.sqrt(domains.length)) + 1),
    Math.floor(full / 124) || 1,
  );
  const rows = Math.ceil(domains.length / columns);
  const across = Math.ceil(domains.length / rows);
  $("map").style.setProperty("--columns", across);
  const width = flat ? full : Math.floor((full - GAP * (across - 1)) / across) - PADDING;
  const height = Math.max(44, Math.min(flat ? 400 : 230, MAP_HEIGHT / rows - CAPTION_HEIGHT));
  const parts = domains.map(partsOf);
  const options = { room: width, pitch: pitchFor(parts, width, height), colors: palette(), marks };
  return [...$("map").querySelectorAll("canvas")].map((canvas, index) => {
    const { nodeAt, centreOf } = paint(canvas, parts[index], options);
    canvas.onpointermove = (event) => showTip(event, nodeAt(event.offsetX, event.offsetY));
    canvas.onpointerleave = canvas.onpointerdown = (event) => showTip(event);
    const open = (event) => show("node", cluster.names[nodeAt(event.offsetX, event.offsetY)] ?? "");
    canvas.onclick = flat ? open : null;
    return { canvas, centreOf };
  });
}

/** An arrow for each move of which both ends are in view. */
function drawArrows(moves, painted) {
  const origin = $("arrows").getBoundingClientRect();
  const pointOf = (name) => {
    for (const { canvas, centreOf } of painted) {
      const centre = centreOf(cluster.positions.get(name));
      if (!centre) continue;
      const { x, y } = canvas.getBoundingClientRect();
      return [x + centre[0] - origin.x, y + centre[1] - origin.y];
    }
    const box = keyed(name, $("map"))?.getBoundingClientRect();
    return box && [box.x + box.width / 2 - origin.x, box.y + box.height / 2 - origin.y];
  };
  const arrow = ([[x1, y1], [x2, y2]]) => {
    const bend = [(x1 + x2) / 2 + (y2 - y1) / 6, (y1 + y2) / 2 - (x2 - x1) / 6];
    return h("path", { d: `M${x1},${y1} Q${bend} ${x2},${y2}` });
  };
  const ends = moves.slice(0, MOST_ARROWS).map((move) => move.map(pointOf));
  fill($("moves"), ends.filter(([from, to]) => from && to).map(arrow));
}

function showTip(event, position) {
  const tip = $("tip");
  tip.hidden = position === undefined;
  if (tip.hidden) return;
  const used = `${usage(totals({ start: position, end: position + 1 }))} ${unitOf(cluster.resource)}`;
  fill(tip, h("b", null, cluster.names[position]), h("div", null, used), conditionOf(position));
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

function drawLegend(lights) {
  const entry = (kind, text) => h("span", null, h(`i.swatch.${kind}`), text);
  fill(
    $("legend"),
    h("span", null, "Idle", h("i.swatch.ramp"), "Full"),
    entry("held", "Held"),
    entry("cordoned", "Cordoned"),
    entry("down", "Not ready"),
    h(
      "span.lights",
      null,
      Object.entries(MARKS).map(
        ([kind, text]) => lights[kind]?.length > 0 && entry(kind, lights.names?.[kind] ?? text),
      ),
    ),
  );
}

function moveFocus(event) {
  const domain = domainAt(place().path);
  if (event.key === "Backspace" && domain.parent) return go({ path: domain.parent.path });
  const tiles = [...$("map").querySelectorAll("button")];
  const row = tiles.filter((tile) => tile.offsetTop === event.target.offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row }[event.key];
  if (!step) return;
  event.preventDefault();
  tiles[tiles.indexOf(event.target) + step]?.focus();
}

$("map").onkeydown = moveFocus;
addEventListener("resize", () => redrawMap());
matchMedia("(prefers-color-scheme: dark)").onchange = redrawMap;
