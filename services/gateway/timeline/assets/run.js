import { sessionAddress } from "./address.js";
import { sessionPath } from "./api.js";
import { approvalCards } from "./approvals.js";
import { block } from "./block.js";
import { h } from "./dom.js";
import { badge, clip, durationsLike, labelTexts, sentence, tags } from "./format.js";
import { costFact, heading, timeSummary } from "./heading.js";
import { track } from "./waterfall.js";

const [busyMs, idleMs] = [400, 1000];

export async function showRun({ id, query, get, draw, memory }) {
  const run = await get(sessionPath(id, "/run?" + query));
  const waits = run.approvals?.length > 0;
  draw(heading(id, "run", true), summary(id, run, waits), approvalCards(run.approvals ?? [], memory), run.rows.length > 0 && tree(run), answer(id, run));
  return !run.archived && (run.state === "running" && !waits ? busyMs : idleMs);
}

const runAddress = (id, run) => sessionAddress(id, { view: "run", run });

/** The Calls view has more of a text than a run is sent with. */
const blocks = (excerpts = [], session, call) =>
  excerpts.map((excerpt) => block(excerpt, session, () => h("a.more", { href: sessionAddress(session, { call }) }, "More in Calls")));

function summary(id, run, waits) {
  const first = run.rows.find((row) => row.step);
  return h("section.card.summary",
    h("p.facts", h("strong", run.agent ? `Run of ${run.agent}` : "Run"), h("span.id", run.id), badge(waits ? "awaiting-approval" : run.state), tags(labelTexts(run.labels))),
    blocks(first?.input?.filter(({ from }) => from === "user"), id, first?.call),
    timeSummary(run),
    h("p.facts",
      costFact(run), run.tokens && h("span", "Tokens: ", run.tokens),
      run.root && h("span", "Part of a run in ", h("a.id", { href: runAddress(run.root.session, run.root.runId) }, run.root.session)),
      run.earlier && h("a", { id: "earlier", href: runAddress(id, run.earlier) }, "← Earlier run"),
      run.later && h("a", { id: "later", href: runAddress(id, run.later) }, "Later run →")));
}

function tree({ rows, spanMs }) {
  const took = durationsLike(rows.map((row) => row.durationMs));
  const stepAfter = (i) => rows.slice(i).find((row) => row.step && row.session === rows[i].session);
  return h("section.card.tree", { id: "tree", "aria-label": "Steps and tools" }, rows.map((row, i) => {
    const line = h(row.step || row.isTool ? "summary.row" : "div.row", { "data-stop": (row.step || row.isTool) && "", "data-within": row.depth > 0 && "" },
      h(row.isTool ? "span.label.id" : "span.label", { style: { marginLeft: `${Math.min(row.depth, 6) * 16}px` }, "data-depth": row.depth }, row.step ? `step ${row.step}` : clip(row.label, 80)),
      track(row.segments, spanMs), h("span.number", took(row.durationMs)),
      row.isTool && exchange(row), row.note && h("span.note", sentence(clip(row.note))));
    if (!row.step && !row.isTool) return h("div", { id: row.id }, line);
    const call = stepAfter(i)?.call;
    return h("details", { id: row.id }, line,
      h("div.conversation", blocks(row.input, row.session, call), blocks(row.output, row.session, call),
        row.step && h("a.more", { href: sessionAddress(row.session, { call }) }, "Open this call")));
  }));
}

/** A tool's arguments and its result, each cut to one line. */
function exchange({ input, output }) {
  const result = output?.[0];
  return [
    h("code.note", clip(input?.[0].text ?? "", 200)),
    result && h("code.note", { "data-error": result.isError && "" }, "→ ", clip(result.text, 200)),
  ];
}

function answer(id, { rows, state, failure }) {
  if (failure) return h("p.card.failure", h("strong", state === "failed" ? "The run failed" : "The run was cancelled"), ` ${failure.code}: `, clip(failure.message));
  const last = rows.findLast((row) => row.step && row.depth === 0);
  const said = last?.output?.filter(({ type }) => type === "text") ?? [];
  return said.length > 0 && h(state === "running" ? "section.card.conversation.live" : "section.card.conversation", { id: "answer" }, blocks(said, id, last.call));
}
