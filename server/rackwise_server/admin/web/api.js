// Calls to the server. Addresses are relative, so the page also works under a proxy's prefix.

const TOKEN = "rackwise-token";
const PATIENCE_MS = 60_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, encodeURIComponent(token));
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) {
    // A header cannot carry other characters, and no valid token has them.
    const token = decodeURIComponent(sessionStorage.getItem(TOKEN)).replace(/[^!-~]/g, "?");
    headers.Authorization = `Bearer ${token}`;
  }
  return fetch(path, { ...options, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
}

async function call(path, options) {
  const response = await request(path, options).catch(() => {
    throw new Refusal(0, "the server does not answer");
  });
  if (response.ok) return response.json();
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `HTTP ${response.status}`);
}

export function get(path, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, v]) => [v].flat().map((e) => [name, e]));
  return call(`${path}?${new URLSearchParams(pairs)}`);
}

export const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) });

/** For something that may have been deleted since it was listed. */
export function unlessGone(error) {
  if (error.status === 404 || error.status === 400) return null;
  throw error;
}
