// What the views of one session have in common.

import { lastList, sessionAddress } from "./address.js";
import { blobAddress, sessionPath } from "./api.js";
import { h } from "./dom.js";
import { cost, duration, sentence } from "./format.js";

const kindNames = {
  wait: "waiting to retry", failed: "failed attempts", queued: "queued", firstChunk: "to first chunk",
  streaming: "streaming", tools: "tools", closing: "closing",
  worker: "waiting for a worker", approval: "waiting for a person", outside: "waiting for a result",
};

// A part that is smaller would be no more than a hairline.
const leastShare = 0.005;

// The sessions that are known to have runs, so that every one of their views has that tab.
const withRuns = new Set();

export function heading(id, shown, hasRuns) {
  if (hasRuns) withRuns.add(id);
  const tab = (name, parameters, text) => h("a", { id: name, href: sessionAddress(id, parameters), "aria-current": name === shown && "page" }, text);
  return h("div.heading",
    h("p.crumbs", h("a", { id: "back", href: lastList() }, "Sessions"), " / ", h("span.id", id)),
    h("nav.tabs", { "aria-label": "Views" },
      withRuns.has(id) && tab("run", { view: "run" }, "Run"), tab("calls", {}, "Calls"), tab("raw", { raw: 1 }, ["Raw", h("span.wide", " events")])),
    h("button", { id: "download", type: "button", "data-action": "download" }, "Download", h("span.wide", " recording")));
}

export async function download(_, { id }) {
  const href = await blobAddress(sessionPath(id, "/recording"));
  h("a", { href, download: id + ".jsonl" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const costFact = (bill) => cost(bill) && h("span", "Cost: ", h("strong.cost", { title: bill.money }, cost(bill)));

const legend = (kinds) => h("ul.legend", kinds.map((kind) => h("li", h("i", { "data-kind": kind }), kindNames[kind] ?? kind)));

/** Where the time went, as a sentence and as a bar. */
export function timeSummary({ summary, parts, totalMs }) {
  const kinds = [...new Set([...Object.keys(kindNames), ...Object.keys(parts)])].filter((kind) => parts[kind] > totalMs * leastShare);
  return [
    h("h1", sentence(summary)),
    kinds.length > 0 && [
      h("div.stack", { "aria-hidden": "true" }, kinds.map((kind) =>
        h("i", { "data-kind": kind, title: `${kindNames[kind] ?? kind}: ${duration(parts[kind])}`, style: { flexGrow: parts[kind] } }))),
      legend(kinds),
    ],
  ];
}
