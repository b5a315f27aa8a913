// Keeps each part of the page current by itself, so that a slow answer holds up no other.

import { caller, Refusal } from "./api.js";
import { place } from "./place.js";

const PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 30_000;
/** A browser opens six connections, and the pulse must not have to wait for one. */
const MOST_AT_ONCE = 5;

export const feeds = [];

/** What the pulse last heard. `state` changes whenever the cluster does, and is "" while unheard. */
export const server = { state: "", revision: 0, clockAhead: 0 };

export const now = () => Date.now() + server.clockAhead;

const listeners = [];

export const onChange = (listener) => listeners.push(listener);

/** Starts the loads that are due, and draws the page. */
export function update() {
  for (const feed of feeds) feed.update();
  for (const listener of listeners) listener();
}

export class Feed {
  /** The answer to the present question, or the refusal of it. Both are null until it comes. */
  value = null;
  error = null;
  /** The last answer to any question. */
  last = null;

  #key = "null";
  #loading = null;
  #loaded = null;

  /**
   * `ask` turns the place into a question, or into nothing while the part is out of view, and `load`
   * answers it. An answer is renewed when the cluster changes, and after `life` ms, since time
   * alone changes reasons.
   */
  constructor({ ask, load, life = Infinity }) {
    Object.assign(this, { ask, load, life });
    feeds.push(this);
  }

  /** For how many ms it has been renewing an answer that is on show. */
  get delay() {
    return this.#loading && this.value ? performance.now() - this.#loading.began : 0;
  }

  update() {
    const question = this.ask(place()) || null;
    if (JSON.stringify(question) !== this.#key) {
      this.#loading?.stop.abort();
      this.#key = JSON.stringify(question);
      this.value = this.error = this.#loading = this.#loaded = null;
    }
    const hasRoom = feeds.filter((feed) => feed.#loading).length < MOST_AT_ONCE;
    if (question && server.state && !this.#loading && hasRoom && this.#isDue()) this.#run(question);
  }

  #isDue() {
    if (!this.#loaded) return true;
    const { state, ended, took } = this.#loaded;
    const age = performance.now() - ended;
    const failed = this.error && !this.error.isOfQuestion;
    // A slow server is asked less often.
    const rested = age > Math.min(Math.max(PAUSE_MS, 4 * took), LONGEST_PAUSE_MS);
    return rested && (state !== server.state || failed || (!this.error && age > this.life));
  }

  async #run(question) {
    const { state } = server;
    const loading = (this.#loading = { stop: new AbortController(), began: performance.now() });
    let [value, error] = [null, null];
    try {
      value = await this.load(question, caller(loading.stop.signal));
    } catch (caught) {
      if (!((error = caught) instanceof Refusal)) console.error(error);
    }
    if (this.#loading !== loading) return;
    // When the server fails, the old answer stays, under the alarm.
    if (!error || error.isOfQuestion) this.value = this.last = value;
    const ended = performance.now();
    this.#loaded = { state, ended, took: error ? 0 : ended - loading.began };
    [this.error, this.#loading] = [error, null];
    update();
  }
}
