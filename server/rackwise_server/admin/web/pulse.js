// Asks the server every second whether it is there, and says so if what is shown may be old.

import { caller, forgetToken, hasToken, setToken } from "./api.js";
import { $, fill } from "./dom.js";
import { feeds, server, update } from "./feeds.js";
import { clock } from "./format.js";

const [EVERY_MS, PATIENCE_MS, SLOW_MS] = [1000, 3000, 10_000];

let signedIn = false;
let heardAt = null;
let wake = () => {};

async function beat() {
  const { get } = caller(AbortSignal.timeout(PATIENCE_MS));
  // This probe says whether the token will do, without a refusal in the browser's console.
  signedIn ||= Boolean((await get("healthz")).header);
  showSignIn(!signedIn);
  if (!signedIn) return announce("Not signed in", "warn");
  const { time, ...pulse } = await get("page/pulse");
  heardAt = Date.now();
  Object.assign(server, {
    state: JSON.stringify(pulse),
    revision: pulse.header.revision,
    clockAhead: 1000 * time - heardAt,
  });
  announce(...verdict(pulse));
}

/** The pulse's words, its tone, and any alarm. */
function verdict({ header, trusted, is_writer, writer }) {
  const at = `revision ${header.revision}${is_writer ? "" : " · follower"}`;
  const failure = feeds.find((feed) => feed.error && !feed.error.isOfQuestion)?.error;
  const stale = (alarm) => [`Stale · ${at}`, "bad", alarm];
  if (!is_writer && !writer)
    return stale("This replica knows of no writer, so what is shown may be old.");
  if (header.stale_sources.length)
    return stale(
      `Out of touch: ${header.stale_sources.join(", ")}. What is shown may be old, and nobody is evicted meanwhile.`,
    );
  if (!trusted)
    return stale("The server waits for its sources after a restart, and evicts nobody meanwhile.");
  if (failure) return stale(`Part of the page could not be updated: ${failure.message}`);
  if (feeds.some((feed) => feed.delay > SLOW_MS)) return [`Catching up · ${at}`, "warn"];
  return [`Live · ${at}`, "good"];
}

function announce(words, tone, alarm) {
  fill($("pulse"), words);
  $("pulse").className = `pulse ${tone}`;
  fill($("alarm"), alarm);
  $("alarm").hidden = !alarm;
  $("main").classList.toggle("old", !server.state);
}

function showSignIn(needed) {
  const appears = needed && $("sign-in").hidden;
  $("sign-in").hidden = !needed;
  $("main").hidden = $("views").hidden = $("search").hidden = needed;
  $("sign-out").hidden = needed || !hasToken();
  $("refused").hidden = !hasToken();
  if (appears) $("token").focus();
}

export async function keepBeating() {
  for (;;) {
    try {
      if (!document.hidden) await beat();
    } catch (error) {
      server.state = "";
      signedIn &&= error.status !== 401;
      const shown = heardAt ? ` What is shown is from ${clock(heardAt, { seconds: true })}.` : "";
      announce("Not updating", "bad", `Not updating, since ${error.message}.${shown}`);
    }
    if (!document.hidden) update();
    await new Promise((resolve) => setTimeout((wake = resolve), EVERY_MS));
  }
}

document.onvisibilitychange = () => wake();
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken($("token").value.trim());
  $("token").value = "";
  wake();
};
$("sign-out").onclick = () => (forgetToken(), location.reload());
