// Calls to the server. Addresses are relative, so the page also works under a proxy's prefix.

const TOKEN = "rackwise-token";
/** Long, since it is the pulse that notices a server that has stopped. */
const PATIENCE_MS = 300_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the question is at fault, and not the server or the way to it. */
  get isOfQuestion() {
    return [400, 404, 413].includes(this.status);
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, encodeURIComponent(token));
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

async function call(path, options, signal) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) {
    // A header cannot carry other characters, and no valid token has them.
    const token = decodeURIComponent(sessionStorage.getItem(TOKEN)).replace(/[^!-~]/g, "?");
    headers.Authorization = `Bearer ${token}`;
  }
  signal = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
  const silent = () => Promise.reject(new Refusal(0, "the server does not answer"));
  const response = await fetch(path, { ...options, headers, signal }).catch(silent);
  if (response.ok) return response.json().catch(silent);
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `HTTP ${response.status}`);
}

/** Makes calls that end when the signal fires. Empty parameters are left out. */
export const caller = (signal) => ({
  get(path, parameters = {}) {
    const pairs = Object.entries(parameters).flatMap(([k, v]) => [v].flat().map((e) => [k, e]));
    return call(`${path}?${new URLSearchParams(pairs.filter(([, v]) => v !== ""))}`, {}, signal);
  },
  post: (path, body) => call(path, { method: "POST", body }, signal),
});

/** For something that may have been deleted since it was listed. */
export function unlessGone(error) {
  if (error.isOfQuestion) return null;
  throw error;
}
