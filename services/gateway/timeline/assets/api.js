const tokenKey = "llmbus-token";
// After quietMs with no answer the reader is told, and after patienceMs the request is given up.
const [quietMs, patienceMs] = [4000, 120_000];

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

export const setToken = (token) => sessionStorage.setItem(tokenKey, token);

export const sessionPath = (id, rest = "") => "sessions/" + encodeURIComponent(id) + rest;

/** Asks for a path under timeline/. The token travels in a header, never in an address. */
export async function request(path, options = {}) {
  const headers = new Headers(options.headers);
  // A header holds bytes, so a token that is not ASCII goes as its UTF-8.
  if (hasToken()) headers.set("Authorization", "Bearer " + String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(tokenKey))));
  const response = await fetch("timeline/" + path, { cache: "no-store", ...options, headers });
  if (!response.ok) {
    const body = await response.json().catch(() => null);
    throw new Refusal(response.status, body?.error?.message ?? `The gateway answered ${response.status}.`);
  }
  return response;
}

/** Returns the JSON at a path. It calls onSilence if that is slow to come, as from a gateway that has frozen. */
export async function getJSON(path, signal, onSilence) {
  const timer = setTimeout(onSilence, quietMs);
  try {
    return await (await request(path, { signal: AbortSignal.any([signal, AbortSignal.timeout(patienceMs)]) })).json();
  } finally {
    clearTimeout(timer);
  }
}

export const postJSON = async (path, value) =>
  (await request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(value), signal: AbortSignal.timeout(patienceMs) })).json();

/** Returns an address for what is at a path. A plain link or image could not carry the token. */
export const blobAddress = async (path) => URL.createObjectURL(await (await request(path)).blob());
