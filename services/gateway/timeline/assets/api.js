const tokenKey = "llmbus-token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

export const setToken = (token) => sessionStorage.setItem(tokenKey, token);

/** Asks for a path under timeline/sessions. The token travels in a header, never in an address. */
export async function get(path, signal) {
  const headers = new Headers();
  // A header holds bytes, so a token that is not ASCII goes as its UTF-8.
  if (hasToken()) headers.set("Authorization", "Bearer " + String.fromCharCode(...new TextEncoder().encode(sessionStorage.getItem(tokenKey))));
  const response = await fetch("timeline/sessions" + path, { headers, signal });
  if (!response.ok) {
    const body = await response.json().catch(() => null);
    throw new Refusal(response.status, body?.error?.message ?? `The gateway answered ${response.status}.`);
  }
  return response;
}

/** Yields each line of a streamed response, parsed. */
export async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let partial = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

/** Saves a session's recording. A plain link could not carry the token. */
export async function download(id) {
  const recording = await (await get(`/${encodeURIComponent(id)}/recording`)).blob();
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(recording), download: id + ".jsonl" });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
