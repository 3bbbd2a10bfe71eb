import { amend, current, sessionAddress } from "./address.js";
import { sessionPath } from "./api.js";
import { callCard, gap } from "./call.js";
import { h } from "./dom.js";
import { count, labelTexts, tags } from "./format.js";
import { costFact, heading, timeSummary } from "./heading.js";

const [busyMs, idleMs] = [200, 1000];

/** Asks only for the calls that have not ended. memory has the rest. */
export async function showSession({ id, query, get, draw, memory }) {
  const asked = new URLSearchParams(query);
  if (memory.from !== undefined) asked.set("from", memory.from);
  if (memory.watched !== undefined) asked.set("watched", memory.watched);
  const frame = await get(sessionPath(id, "?" + asked));
  const [first, last] = [frame.page * frame.perPage, Math.max(Math.ceil(frame.callCount / frame.perPage) - 1, 0)];
  if (frame.page > last) {
    location.replace(sessionAddress(id, { page: last || false }));
    return false;
  }
  memory.calls = [...(memory.calls ?? []).slice(0, frame.from - first), ...frame.calls];
  memory.from = frame.ended;
  memory.watched ??= frame.ended;
  const opened = query.getAll("open");
  draw(
    heading(id, "calls", frame.hasRuns), summary(id, frame),
    memory.calls.map((call, i) => callCard(call, { id, index: first + i, alone: frame.callCount === 1, opened: opened.includes(String(first + i)) })),
    frame.page === last && gap(frame.after), pager(id, last, frame));
  return !frame.archived && (frame.ended < frame.callCount ? busyMs : idleMs);
}

/** Asks for the whole text of a call, and leaves the reader where the text had stopped. */
export function showMore(button, { memory }) {
  const text = button.parentNode.querySelector(".text");
  text.focus({ preventScroll: true });
  text.scrollTop = text.scrollHeight;
  amend({ open: [...current().query.getAll("open"), button.closest(".call").dataset.index] });
  delete memory.from;
}

function summary(id, frame) {
  return h("section.card.summary",
    timeSummary(frame),
    h("p.facts",
      costFact(frame), frame.tokens && h("span", "Tokens: ", frame.tokens),
      frame.parentSession && parent(frame),
      frame.callCount > 1 && h("a", { id: "slowest", href: sessionAddress(id, { call: frame.slowest }) }, "Slowest call"),
      tags([...(frame.archived ? ["archived"] : []), ...labelTexts(frame.labels)])));
}

function parent({ parentSession, parentToolCall, inheritedCalls = 0 }) {
  const link = h("a.id", { href: sessionAddress(parentSession) }, parentSession);
  if (parentToolCall) return h("span", "A sub-agent of ", link);
  return h("span", "A fork of ", link, `: what it inherited is not counted (calls: ${count(inheritedCalls)})`);
}

function pager(id, last, { page, callCount, perPage }) {
  if (last === 0) return null;
  const link = (name, to, text) => h("a", { id: name, href: sessionAddress(id, { page: to || false }) }, text);
  return h("nav.pager", { id: "pages", "aria-label": "Pages" },
    page > 0 && [link("first", 0, "First"), link("earlier", page - 1, "← Earlier")],
    h("span.quiet", `Calls ${count(page * perPage + 1)} to ${count(Math.min((page + 1) * perPage, callCount))} of ${count(callCount)}`),
    page < last && [link("later", page + 1, "Later →"), link("latest", last, "Latest")]);
}
