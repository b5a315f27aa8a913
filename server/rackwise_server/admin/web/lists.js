// The lists of workloads, decisions and problems.

import { get, unlessGone } from "./api.js";
import { $, age, badge, counted, fill, h, nothing, quantity, words } from "./dom.js";
import { place, showWorkload } from "./place.js";

const MOST_ROWS = 50;
const EXPLAINED_IN_A_ROUND = 5;
const EXPLANATION_LIFE_MS = 15_000;
const STATES = { waiting: ["pending", "holding"], running: ["running", "evicting"] };
const TONES = {
  good: ["running", "admitted", "placed", "fits"],
  bad: [
    "evicting",
    "evicted",
    "never_fits",
    "exceeds_quota",
    "unknown_queue",
    "unknown_level",
    "unsupported_constraint",
  ],
  warn: ["pending", "no_room", "fragmented", "quota_short", "behind_in_queue", "source_stale"],
  hold: ["holding", "held", "preempt", "needs_victims", "waiting_for_victims", "gathering"],
};

/** The cycle keeps reasons for queued workloads only. The rest cost a search each, so are rationed. */
let explained = new Map();

export const tag = (code) =>
  badge(
    code,
    Object.keys(TONES).find((t) => TONES[t].includes(code.toLowerCase())),
  );

export const workloadLink = (name) =>
  h("button.link", { type: "button", onclick: () => showWorkload(name), "data-key": name }, name);

export function shapeOf({ pod_sets, nodes, waiting }) {
  if (pod_sets.length !== 1)
    return counted(
      Object.values(nodes).reduce((a, b) => a + b, waiting),
      "pod",
    );
  const [{ count, requests }] = pod_sets;
  const resource =
    Object.keys(requests).find((name) => name.includes("/")) ?? Object.keys(requests)[0];
  return resource ? `${count} × ${quantity(resource, requests[resource])}` : counted(count, "pod");
}

export async function loadList(tab) {
  if (tab === "decisions") return get("v1/decisions", { page_size: MOST_ROWS });
  if (!STATES[tab]) return null;
  const reply = await get("v1/workloads", {
    page_size: MOST_ROWS,
    state: STATES[tab],
    search: $("search").value,
  });
  reply.workloads.sort(
    (a, b) => b.priority - a.priority || Date.parse(a.create_time) - Date.parse(b.create_time),
  );
  return reply;
}

const lacksReason = ({ state, reason }) => state === "holding" || (state === "pending" && !reason);

export async function explainSome({ workloads = [], header }) {
  explained = new Map(
    workloads.filter(lacksReason).map(({ name }) => [name, explained.get(name) ?? { at: 0 }]),
  );
  const due = [...explained]
    .filter(
      ([, { at, revision }]) =>
        revision !== header.revision && Date.now() - at > EXPLANATION_LIFE_MS,
    )
    .sort(([, a], [, b]) => a.at - b.at);
  for (const [workload] of due.slice(0, EXPLAINED_IN_A_ROUND)) {
    const reply = await get("v1/explain", { workload }).catch(unlessGone);
    explained.set(workload, { reason: reply?.reason, revision: header.revision, at: Date.now() });
  }
}

export function drawList({ workloads, decisions, next_page_token }) {
  const rows = workloads?.map(workloadRow) ?? decisions.map(decisionRow);
  const none = decisions
    ? "Nothing has been decided yet."
    : $("search").value
      ? "None has that in its name."
      : `Nothing is ${place().tab}.`;
  fill(
    $("list"),
    rows.length ? h("ul.rows", null, rows) : nothing(none),
    workloads &&
      next_page_token &&
      nothing(`These are the first ${MOST_ROWS} by name. Search for the others.`),
  );
}

export function listRow({
  name,
  key = name,
  code,
  facts,
  reason,
  chosen,
  onclick = () => showWorkload(name),
}) {
  return h(
    "li",
    null,
    h(
      "button",
      { type: "button", onclick, "data-key": key, "aria-pressed": chosen },
      h("span.caption", null, h("b", null, name), tag(code)),
      facts && h("span.soft.small", null, facts.filter(Boolean).join(" · ")),
      reason && h("span.why", null, reason.message),
    ),
  );
}

function workloadRow(workload) {
  const { name, state, queue, priority } = workload;
  const own = state === "pending" ? workload.reason : workload.standing?.eviction?.reason;
  const reason = lacksReason(workload) ? explained.get(name)?.reason : own;
  const facts = [shapeOf(workload), queue, `priority ${priority}`, age(workload.create_time)];
  const code = state === "pending" && reason ? reason.code : state;
  return listRow({ name, code, facts, reason, chosen: name === place().workload });
}

function decisionRow({ workload, kind, time, reason, position }) {
  const facts = [age(time), `revision ${position.revision}`];
  return listRow({ name: workload, key: JSON.stringify(position), code: kind, facts, reason });
}

export const loadProblems = () => get("v1/problems", { page_size: MOST_ROWS });

export function drawProblems({ problems, next_page_token }) {
  $("problems-card").hidden = !problems.length;
  const row = ({ object, reason }) =>
    h(
      "li.problem",
      null,
      h(
        "span.caption",
        null,
        h("b", null, `${words(object.kind).replace("unspecified", "store")} ${object.name}`),
        badge(reason.code, "bad"),
      ),
      h("span.why", null, reason.message),
    );
  fill(
    $("problems"),
    h("ul.rows", null, problems.map(row)),
    next_page_token && nothing("`rackwise check` lists the rest."),
  );
}
