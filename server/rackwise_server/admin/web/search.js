// One search over the names of everything.

import { $, fill } from "./dom.js";
import { Feed } from "./feeds.js";
import { awaited, listRow, nothing, pager, paging, rows } from "./parts.js";
import { bind, go, place, show, showDomain } from "./place.js";

const search = new Feed({
  ask: ({ q }) => q.trim() && { text: q, ...paging("q_from") },
  load: (question, { get }) => get("v1/search", question),
});

export function drawSearch() {
  $("results").hidden = !place().q.trim();
  if ($("results").hidden) return fill($("matches"));
  if (!search.last || search.error) return fill($("matches"), awaited(search));
  const { matches, total } = search.last;
  fill(
    $("matches"),
    total
      ? [pager("q_from", total, "name"), rows(matches.map(row))]
      : nothing("Nothing has that in its name."),
  );
}

function open({ kind, name, domain, node, workload }) {
  if (domain) showDomain(domain);
  else if (kind !== "pod") show(kind, name);
  else if (workload) show("workload", workload);
  else show("node", node);
}

function row(match) {
  const { kind, name, state, domain, node, workload } = match;
  const about = [
    kind,
    domain?.path.join(" › "),
    node && `on ${node}`,
    workload && `of ${workload}`,
  ];
  const key = JSON.stringify([kind, name, domain]);
  return listRow({ name, key, code: state, about, onclick: () => open(match) });
}

bind($("search"), "q", "q_from");
$("search").onkeydown = ({ key }) => {
  if (key === "Enter") $("matches").querySelector("li button")?.click();
};
$("end-search").onclick = () => go({ q: "", q_from: "" });
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea")) return;
  event.preventDefault();
  $("search").focus();
});
