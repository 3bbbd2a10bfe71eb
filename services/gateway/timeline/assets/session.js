import { frames, get } from "./api.js";
import { callCard } from "./call.js";
import { count, duration, h, labelChips, sentence, sessionAddress } from "./dom.js";

const kindNames = {
  wait: "waiting to retry", failed: "failed attempts", queued: "queued", firstChunk: "to first chunk",
  streaming: "streaming", tools: "tools", closing: "closing",
  worker: "waiting for a worker", approval: "waiting for a person", outside: "waiting for a result",
};

// A part that is smaller would be no more than a hairline.
const leastShare = 0.005;

export async function showSession({ id, query, signal, draw }) {
  const page = Number(query.get("page") ?? 0);
  const calls = [];
  // The first drawing goes to the call that the address names. One after a reconnection leaves the reader be.
  let target = !document.querySelector(".call") && (query.get("call") ?? query.get("open"));
  for await (const frame of frames(await get(`/${encodeURIComponent(id)}?${query}`, signal))) {
    const first = page * frame.perPage;
    calls.splice(frame.from - first, Infinity, ...frame.calls);
    const card = (call, i) => {
      const opened = query.get("open") === String(first + i);
      return callCard(call, { index: first + i, alone: frame.callCount === 1, openAddress: !opened && sessionAddress(id, { page: page || false, open: first + i }) });
    };
    draw(heading(id, false), overview(id, frame), calls.map(card), pager(id, page, frame));
    if (target) document.getElementById("call-" + target)?.focus();
    target = false;
    if (frame.archived) return false;
  }
  return true;
}

export function heading(id, raw) {
  return h("div.heading",
    h("p.crumbs", h("a", { href: "#/" }, "Sessions"), " / ", h("span.id", id)),
    h("nav.tabs", { "aria-label": "Views" },
      h("a", { href: sessionAddress(id), "aria-current": !raw && "page" }, "Timeline"),
      h("a", { id: "raw", href: sessionAddress(id, { raw: 1 }), "aria-current": raw && "page" }, "Raw events")),
    h("button", { id: "download", type: "button" }, "Download", h("span.wide", " recording")));
}

function overview(id, frame) {
  const kinds = Object.keys(kindNames).filter((kind) => frame.parts[kind] > frame.totalMs * leastShare);
  const slowest = sessionAddress(id, { page: Math.floor(frame.slowest / frame.perPage) || false, call: frame.slowest });
  return h("section.card.overview",
    h("h1", sentence(frame.summary)),
    kinds.length > 0 && [
      h("div.stack", { "aria-hidden": "true" }, kinds.map((kind) =>
        h("i", { "data-kind": kind, title: `${kindNames[kind]}: ${duration(frame.parts[kind])}`, style: { flexGrow: frame.parts[kind] } }))),
      h("ul.legend", kinds.map((kind) => h("li", h("i", { "data-kind": kind }), kindNames[kind]))),
    ],
    h("p.facts",
      frame.tokens && h("span", "Tokens: ", frame.tokens),
      frame.parentSession && h("span", "A fork of ", h("a.id", { href: sessionAddress(frame.parentSession) }, frame.parentSession),
        `: what it inherited is not counted (calls: ${count(frame.inheritedCalls ?? 0)})`),
      frame.callCount > 1 && h("a", { id: "slowest", href: slowest }, "Slowest call"),
      frame.archived && h("span.tag", "archived"), labelChips(frame.labels)));
}

function pager(id, page, { callCount, perPage }) {
  const last = Math.max(Math.ceil(callCount / perPage) - 1, 0);
  if (last === 0 && page === 0) return null;
  const link = (name, to, text) => h("a", { id: name, href: sessionAddress(id, { page: to || false }) }, text);
  return h("nav.pager", { id: "pages", "aria-label": "Pages" },
    page > 0 && [link("first", 0, "First"), link("earlier", Math.min(page - 1, last), "← Earlier")],
    page <= last && h("span.quiet", `Calls ${count(page * perPage + 1)} to ${count(Math.min((page + 1) * perPage, callCount))} of ${count(callCount)}`),
    page < last && [link("later", page + 1, "Later →"), link("latest", last, "Latest")]);
}
