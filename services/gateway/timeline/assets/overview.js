import { address, parametersOf } from "./address.js";
import { budgets } from "./budgets.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { clip, cost, count, dollars, duration, durationsLike, plural } from "./format.js";

const refreshMs = 3000;
// However much the recorder has to add up, an open overview keeps it busy for a small share of the time.
const restPerWork = 20;
const colours = 5;
const labelPrefix = "label:";

export async function showOverview({ query, get, draw, memory }) {
  const began = performance.now();
  const overview = await get("overview?" + query);
  const filter = { route: query.get("route"), label: query.getAll("label") };
  const sessions = (narrower) => address("", { ...filter, ...narrower });
  const groups = overview.groups.map((group) => ({ ...group, ...naming(group.value, overview.by, filter) }));
  const drawAll = () =>
    draw(lately(overview, sessions), h("div.charts", { id: "charts" }, charts(overview, groups, sessions), budgets(memory.budgets)), breakdown(overview, groups, query, sessions));
  drawAll();
  memory.budgets = await get("budgets");
  drawAll();
  return Math.max(refreshMs, restPerWork * (performance.now() - began));
}

/** Returns a group's name and, if it has one, the filter that picks it. */
function naming(value, by, filter) {
  const key = by.replace(labelPrefix, "");
  if (!value) return { name: "no " + key };
  return { name: clip(value, 60), filter: by === "route" ? { route: value } : by !== "model" && { label: [...filter.label, `${key}=${value}`] } };
}

const byCount = (counts) => Object.keys(counts).toSorted((a, b) => counts[b] - counts[a]);

const failedBy = ({ failures = {} }) => failures;

/** A failed attempt that did not end its call was retried. */
const retriedBy = ({ attemptFailures = {}, failures = {} }) =>
  Object.fromEntries(Object.entries(attemptFailures).map(([code, n]) => [code, n - (failures[code] ?? 0)]).filter(([, n]) => n > 0));

/** Is something wrong now? */
function lately({ lately: figures, latelyMs, waiting }, sessions) {
  const { calls, failedCalls, retries } = figures;
  const link = (text, filter) => h("a", { href: sessions({ withinMs: latelyMs, ...filter }) }, text);
  const codes = (counts) => byCount(counts).length > 0 && ` (${byCount(counts).slice(0, 3).join(", ")})`;
  return h("p.card.lately", { id: "lately", "data-state": failedCalls > 0 ? "failed" : retries > 0 || waiting > 0 ? "waiting" : calls > 0 && "succeeded" },
    h("strong", `In the last ${latelyMs / 60_000} minutes: `),
    failedCalls > 0 ? [link(`${count(failedCalls)} of ${plural(calls, "call")} failed`, { failed: 1 }), codes(failedBy(figures))] : calls > 0 ? [link(plural(calls, "call")), ", none failed"] : "no call ended",
    retries > 0 && ["; ", link(plural(retries, "retry", "retries"), { retried: 1 }), codes(retriedBy(figures))], ". ",
    waiting > 0 && h("a", { href: "#/approvals" }, `${plural(waiting, "run")} waiting for approval.`));
}

function charts(overview, groups, sessions) {
  const { since, total } = overview;
  const linkTo = (filter) => (period) => sessions({ ...filter, ...period });
  // What the first few leave of a bar's whole is the rest.
  const withRest = (series, whole, more) =>
    more ? [...series, { name: "others", colour: "rest", value: (bar) => Math.max(series.reduce((left, { value }) => left - value(bar), whole(bar)), 0) }] : series;
  const byGroup = (figure) => withRest(
    groups.slice(0, colours).map(({ name, filter }, i) => ({ name, colour: i, href: filter && sessions({ since, ...filter }), value: (bar) => bar.groups[i]?.[figure] ?? 0 })),
    (bar) => bar[figure] ?? 0, groups.length > colours);
  const byCode = (counts, filter) => {
    const codes = byCount(counts(total));
    return withRest(
      codes.slice(0, colours).map((code, i) => ({ name: `${code} ${count(counts(total)[code])}`, colour: "bad" + i, href: sessions({ since, code, ...filter }), value: (bar) => counts(bar)[code] ?? 0 })),
      (bar) => Object.values(counts(bar)).reduce((a, b) => a + b, 0), codes.length > colours);
  };
  const median = ({ firstChunkMs }) => firstChunkMs?.p50 ?? 0;
  return [
    { id: "all-calls", title: "Calls", series: byGroup("calls"), say: ({ calls }) => count(calls), format: count, link: linkTo() },
    { id: "cost", title: "Cost", series: byGroup("costUsd"), say: cost, format: dollars, link: linkTo() },
    { id: "failed", title: "Failed calls", series: byCode(failedBy, { failed: 1 }), say: ({ failedCalls }) => count(failedCalls), format: count, link: linkTo({ failed: 1 }) },
    { id: "retries", title: "Retries", series: byCode(retriedBy, { retried: 1 }), say: ({ retries }) => count(retries), format: count, link: linkTo({ retried: 1 }) },
    {
      id: "first-chunk", title: "First chunk", format: duration, link: linkTo(),
      series: [{ name: "median", colour: 0, value: median }, { name: "95th percentile", colour: "pale", value: (bar) => (bar.firstChunkMs?.p95 ?? 0) - median(bar) }],
      say: ({ firstChunkMs: ms }) => (ms ? `${duration(ms.p50)}, p95 ${duration(ms.p95)}` : "none"),
    },
  ].map((options) => chart(overview, options));
}

function breakdown({ by, labelKeys, since, moreGroups }, groups, query, sessions) {
  const overviewAddress = (changes) => address("overview", { ...parametersOf(query), ...changes });
  const keys = new Set(["route", "model", ...(labelKeys ?? []).map((key) => labelPrefix + key), by]);
  const took = durationsLike(groups.map((group) => group.firstChunkMs?.p95 ?? 0));
  const head = (name, text) => h(name, { scope: "col" }, text);
  const row = ({ name, filter, calls, failedCalls, retries, firstChunkMs, ...bill }, i) => {
    const link = (n, narrower) => (filter && n > 0 ? h("a", { href: sessions({ since, ...filter, ...narrower }) }, count(n)) : count(n));
    return h("tr",
      h("td.name", h("i.swatch", { "data-colour": i < colours ? i : "rest" }), filter ? h("a", { href: overviewAddress(filter), title: "Show only this", "data-stop": "" }, name) : name),
      h("td.number", link(calls)), h("td.number", link(failedCalls, { failed: 1 })), h("td.number.wide", link(retries, { retried: 1 })),
      h("td.number.wide", firstChunkMs && took(firstChunkMs.p50)), h("td.number.wide", firstChunkMs && took(firstChunkMs.p95)), h("td.number.cost", cost(bill)));
  };
  return [
    h("div.heading", { id: "by" }, h("h2", "By"),
      h("nav.tabs", { "aria-label": "Group by" }, [...keys].map((key) =>
        h("a", { id: "by-" + key, href: overviewAddress({ by: key }), "aria-current": key === by && "page" }, clip(key.replace(labelPrefix, ""), 30))))),
    groups.length === 0 ? h("p.card.empty", "No call has ended in this period.") : h("table.card.sessions", { id: "groups" },
      h("thead", h("tr",
        head("th", clip(by.replace(labelPrefix, ""), 30)), head("th.number", "Calls"), head("th.number", "Failed"), head("th.number.wide", "Retries"),
        head("th.number.wide", "First chunk, median"), head("th.number.wide", "p95"), head("th.number", "Cost"))),
      h("tbody", groups.map(row))),
    moreGroups > 0 && h("p.quiet", `${count(moreGroups)} less busy ones are not listed. `, h("code", "llmbus usage"), " has them all."),
  ];
}
