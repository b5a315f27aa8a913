// The decisions, by time, queue and kind.

import { $, fill, h } from "./dom.js";
import { Feed } from "./feeds.js";
import { clock, counted } from "./format.js";
import { awaited, link, listRow, nothing, PAGE, rows } from "./parts.js";
import { bind, go, place } from "./place.js";

const decisions = new Feed({
  ask: ({ tab, of, kind, since, until, from }) =>
    tab === "decisions" && { queue: of, kind, since, until, page_token: from, page_size: PAGE },
  load: (question, { get }) => get("v1/decisions", question),
});

export function drawDecisions() {
  if (!decisions.value) return fill($("list"), awaited(decisions));
  const { total, next_page_token, kept_since } = decisions.value;
  fill(
    $("list"),
    h(
      "div.pager",
      null,
      h("span.soft", null, counted(total, "decision")),
      place().from && link("Newest", () => go({ from: "" })),
      next_page_token && link("Older", () => go({ from: next_page_token }), next_page_token),
    ),
    rows(decisions.value.decisions.map(row)),
    kept_since && !next_page_token && nothing(`Those before ${clock(kept_since)} are not kept.`),
  );
}

const row = ({ workload, queue, kind, time, reason, position }) =>
  listRow({
    name: workload,
    key: JSON.stringify(position),
    code: kind,
    about: [clock(time, { seconds: true }), queue, `revision ${position.revision}`],
    why: reason.message,
  });

/** The control is in the browser's zone and the address in UTC, so a link means the same to all. */
function bindTime(control, name) {
  const inUtc = () => control.value && new Date(control.value).toISOString();
  control.onchange = () => go({ [name]: inUtc(), from: "" });
  const follow = () => {
    if (inUtc() === place()[name]) return;
    const time = new Date(place()[name]);
    control.valueAsNumber = time - time.getTimezoneOffset() * 60_000;
  };
  addEventListener("hashchange", follow);
  follow();
}

bind($("decision-queue"), "of", "from");
bind($("kind"), "kind", "from");
bindTime($("since"), "since");
bindTime($("until"), "until");
