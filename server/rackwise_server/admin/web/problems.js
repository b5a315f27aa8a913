// What is wrong with the objects taken together.

import { $, fill, h } from "./dom.js";
import { Feed } from "./feeds.js";
import { words } from "./format.js";
import { awaited, badge, linkTo, nothing, pager, paging, rows } from "./parts.js";

const WITH_DETAILS = ["workload", "node", "queue", "reservation"];

const problems = new Feed({
  ask: ({ view }) => view === "problems" && paging("page"),
  load: (question, { get }) => get("v1/problems", question),
  life: 5000,
});

export function drawProblems() {
  if (!problems.value) return fill($("problems"), awaited(problems));
  const { total } = problems.value;
  fill(
    $("problems"),
    total
      ? [pager("page", total, "problem"), rows(problems.value.problems.map(row))]
      : nothing("Nothing is wrong."),
  );
}

function row({ object: { kind, name }, reason }) {
  const what = `${words(kind).replace("unspecified", "store")} `;
  const title = h("b", null, what, WITH_DETAILS.includes(kind) ? linkTo(kind, name) : name);
  return h(
    "li.problem",
    null,
    h("span.caption", null, title, badge(reason.code, "bad")),
    h("span.why", null, reason.message),
  );
}
