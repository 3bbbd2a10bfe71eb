import { address, parametersOf, rememberList, sessionAddress } from "./address.js";
import { h } from "./dom.js";
import { badge, cost, count, durationsLike, labelTexts, moment, plural, tags } from "./format.js";

const refreshMs = 1000;
const perPage = 50;
const labelsToARow = 6;

// The latest search is kept, so that coming back to it does not read every session again.
let search = {};

export const forgetSearch = () => (search = {});

export function stopSearch() {
  search.stopped = true;
}

export async function showList({ query, get, draw }) {
  rememberList();
  if (query.get("grep")?.trim()) return showSearch({ query, get, draw });
  const page = await get("sessions?" + query);
  draw(narrowedBy(query), page.sessions.length > 0 ? table(page.sessions, query) : nothing(query, page), pager(query, page.next));
  return refreshMs;
}

/** Asks for a search's pages, which may be empty, until they fill one of the list's. */
async function showSearch({ query, get, draw }) {
  if (search.query !== String(query)) search = { query: String(query), sessions: [] };
  const goesOn = () => !search.stopped && !search.ended && search.sessions.length < perPage;
  const drawSearch = () => draw(narrowedBy(query), progress(goesOn()), search.sessions.length > 0 && table(search.sessions, query), !goesOn() && pager(query, search.next));
  for (drawSearch(); goesOn(); drawSearch()) {
    const asked = new URLSearchParams(query);
    if (search.next) Object.entries(cursor(search.next)).forEach(([name, value]) => asked.set(name, value));
    const { sessions, next } = await get("sessions?" + asked);
    Object.assign(search, { sessions: [...search.sessions, ...sessions], next, ended: !next });
  }
  return false;
}

function progress(goesOn) {
  const { sessions, next, ended } = search;
  const found = plural(sessions.length, "session") + " found";
  return h("p.facts", { id: "progress", role: "status" },
    h("span", goesOn ? "Searching… " : !ended && search.stopped && "Stopped: ", found, next && [", back to ", moment(next.createdAt)]),
    goesOn && h("button", { id: "stop", type: "button", "data-action": "stopSearch" }, "Stop"));
}

const cursor = ({ createdAt, id }) => ({ afterCreatedAt: createdAt, afterId: id });

const listAddress = (query, changes) => address("", { ...parametersOf(query), afterCreatedAt: false, afterId: false, ...changes });

function pager(query, next) {
  return h("nav.pager", { id: "pages", "aria-label": "Pages" },
    query.has("afterId") && h("a", { id: "newest", href: listAddress(query) }, "← Newest"),
    next && h("a", { id: "older", href: listAddress(query, cursor(next)) }, "Older →"));
}

/** The filters that a chart's link sets, and that the form has no field for. */
function narrowedBy(query) {
  const chips = Object.entries({ code: "failed with ", since: "from ", until: "until " }).filter(([name]) => query.get(name)).map(([name, words]) =>
    h("a.tag", { href: listAddress(query, { [name]: false }), title: "Remove this filter" }, words, name === "code" ? query.get(name) : moment(Number(query.get(name))), " ✕"));
  return chips.length > 0 && h("p.facts", { id: "narrowed" }, chips);
}

function nothing(query, { command }) {
  if (query.size > 0) return h("p.card.empty", "No session passes these filters.");
  return h("p.card.empty", "No sessions yet. Make a call", command && [", such as ", h("code", command), ","], " and it appears here.");
}

function table(sessions, query) {
  const head = (name, text) => h(name, { scope: "col" }, text);
  const took = durationsLike(sessions.map((s) => s.totalMs));
  return h("table.card.sessions", { id: "sessions" },
    h("thead", h("tr",
      head("th", "Session"), head("th", "State"), head("th.wide", "Started"), head("th.wide", "Route"),
      head("th.number.wide", "Calls"), head("th.number.wide", "Retries"), head("th.number", "Duration"), head("th.number.wide", "Tokens in / out"), head("th.number.wide", "Cost"))),
    h("tbody", sessions.map((s) => row(s, took, query))));
}

function row(s, took, query) {
  const input = s.usage.inputTokens + (s.usage.cacheReadTokens ?? 0) + (s.usage.cacheWriteTokens ?? 0);
  const href = sessionAddress(s.id, s.match ? { call: Math.min(s.match.call, Math.max(s.calls - 1, 0)) } : { view: s.agent && "run" });
  return h("tr", { id: "session-" + s.id },
    h("td.name", h("a.id", { href, "data-stop": "" }, s.id), marks(s, query),
      s.match && h("p.match", h("bdi", s.match.before, h("mark", s.match.text), s.match.after))),
    h("td", state(s)),
    h("td.wide.quiet", moment(s.createdAt)),
    h("td.wide.name", (s.routes ?? []).join(", ")),
    h("td.number.wide", count(s.calls)),
    h(s.retries ? "td.number.wide.retried" : "td.number.wide.quiet", count(s.retries)),
    h("td.number", took(s.totalMs), h("p.narrow.quiet.cost", cost(s))),
    h("td.number.wide", `${count(input)} / ${count(s.usage.outputTokens)}`),
    h("td.number.wide.cost", cost(s)));
}

/** The labels that the filter asks for come first, so that a row shows why it is listed. */
function marks(s, query) {
  const asked = (label) => query.getAll("label").some((list) => list.includes(label));
  const labels = [...labelTexts(s.labels), ...(s.callLabels ?? [])].toSorted((a, b) => asked(b) - asked(a));
  const kind = s.parentToolCall ? "sub-agent" : s.parentSession && "fork";
  const rest = labels.length > labelsToARow && `${labels.length - labelsToARow} more`;
  return tags([kind, s.agent && "agent " + s.agent, s.pruned && "archived", ...labels.slice(0, labelsToARow), rest].filter(Boolean));
}

function state({ state, failure, failedCalls, calls }) {
  if (state === "succeeded" && failedCalls > 0) return badge("waiting", `${count(failedCalls)} of ${count(calls)} failed`);
  return [badge(state), failure && h("span.code", failure)];
}
