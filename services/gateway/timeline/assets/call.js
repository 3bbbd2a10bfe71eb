import { badge, count, duration, h, moment, percent, sentence } from "./dom.js";

// A call that retries without limit shows its first and last attempts.
const attemptsAtEachEnd = 10;

/** One call: the conversation beside the waterfall. openAddress, if any, shows more of its text. */
export function callCard(call, { index, alone, openAddress }) {
  const hidden = Math.max(call.attempts.length - 2 * attemptsAtEachEnd, 0);
  const shown = (number = 0) => number <= attemptsAtEachEnd || number > attemptsAtEachEnd + hidden;
  const attempts = call.attempts.filter((attempt) => shown(attempt.attempt));
  let latest = 0;
  const segments = call.segments.filter((segment) => shown((latest = segment.attempt ?? latest)));
  return h("div.call", { id: "call-" + index, tabindex: "-1", "data-stop": "" },
    gap(call.before),
    h("section.card",
      h("header",
        h("h2", `Turn ${call.turn}, step ${call.step}`), badge(call.state),
        !alone && h("span.said", sentence(call.summary)), call.startedAt && h("span.quiet.at", moment(call.startedAt))),
      h("div.sides",
        h("div.conversation",
          (call.input ?? []).toSorted((a, b) => (b.from === "system") - (a.from === "system")).map((excerpt) => block(excerpt, openAddress)),
          attempts.map((attempt) => reply(attempt, openAddress)),
          call.failure && ending(call)),
        h("div.timing",
          h("ol.waterfall", segments.map((segment) => row(segment, call))),
          hidden > 0 && h("p.quiet", `${count(hidden)} attempts in the middle are not shown.`),
          call.retryInMs !== undefined && h("p.countdown", { role: "timer" }, countdown(call.retryInMs)),
          pace(call, attempts),
          !alone && call.tokens && h("p.quiet", "Tokens: ", call.tokens)))));
}

const clip = (text) => (text.length > 500 ? text.slice(0, 500) + "…" : text);

function ending({ state, failure, reason, attempts }) {
  const saidAbove = attempts.at(-1)?.failure?.message === failure.message;
  return h("p.failure", h("strong", state === "failed" ? "The call failed" : "The call was cancelled"), " ", failure.code,
    !saidAbove && ": " + clip(failure.message), state === "failed" && reason && ` (${reason})`);
}

function countdown(ms) {
  if (ms === 0) return "The next attempt is due";
  return "Next attempt in " + (ms < 120_000 ? `${Math.ceil(ms / 1000)} s` : duration(ms));
}

function gap(before) {
  if (!before) return null;
  if (before.summary && before.kind !== "tools") return h("p.gap", before.summary);
  if (before.kind !== "tools") return before.durationMs > 0 && h("p.gap", `${duration(before.durationMs)} idle, not counted`);
  return h("p.gap", h("i", { "data-kind": "tools" }), before.summary ?? `${duration(before.durationMs)} in tools`, before.tools && ": " + clip(before.tools.join(", ")));
}

function title({ from, earlier, type, name, isError }) {
  const what = {
    reasoning: "reasoning", "tool-call": `calls ${name ?? "a tool"}`, image: `image ${name ?? ""}`,
    "tool-result": isError ? "tool error" : "tool result",
  }[type];
  if (earlier) return what ? `earlier: ${what}` : "earlier";
  return clip(what ?? from);
}

function block(excerpt, openAddress) {
  const more = openAddress ? h("a.more", { href: openAddress }, "Show more") : h("span.more.quiet", "The rest is in the recording.");
  return [
    excerpt.skipped && h("p.quiet", `${count(excerpt.skipped)} earlier blocks are in the recording.`),
    h("div.block", { "data-from": excerpt.from, "data-type": excerpt.type },
      h("h3", title(excerpt)),
      // A text that may scroll has to be within a keyboard's reach.
      h("div.text", { dir: "auto", tabindex: (excerpt.text.length > 600 || excerpt.text.split("\n").length > 10) && "0" }, excerpt.text),
      excerpt.cut && more),
  ];
}

function reply(attempt, openAddress) {
  const blocks = (attempt.output ?? []).map((excerpt) => block(excerpt, openAddress));
  if (!attempt.failure) return blocks.length > 0 && h(attempt.finish ? "div.reply" : "div.reply.live", blocks);
  return h("div.reply.abandoned",
    h("p", h("strong", `Attempt ${attempt.attempt} ${blocks.length > 0 ? "abandoned" : "failed"}`), " ", attempt.failure.code, ": ", clip(attempt.failure.message)),
    blocks);
}

function row(segment, call) {
  return h("li",
    h("span.label", segment.label),
    h("span.track", { "aria-hidden": "true" }, h("i", {
      "data-kind": segment.kind,
      style: { left: `min(${percent(segment.startMs, call.totalMs)}, 100% - 3px)`, width: percent(segment.durationMs, call.totalMs) },
    })),
    h("span.number", duration(segment.durationMs)),
    segment.note && h("span.note", clip(segment.note)));
}

const paceColumns = 80;
// With fewer to a bar, a steady stream would look ragged.
const chunksPerBar = 4;
// A reply that came all at once has no pace.
const leastStreamMs = 50;

function paceBars(attempt, call) {
  const { bucketMs, chunks } = attempt.pace;
  const first = chunks.findIndex((n) => n > 0);
  const startMs = call.segments.find((segment) => segment.attempt === attempt.attempt).startMs;
  const busy = chunks.filter((n) => n > 0).length;
  const merged = Math.ceil(Math.max(call.totalMs / paceColumns / bucketMs, (chunksPerBar * busy) / attempt.chunks));
  const bars = [];
  for (let i = first; i < chunks.length; i += merged) {
    const buckets = chunks.slice(i, i + merged);
    const ms = buckets.length * bucketMs;
    bars.push({ atMs: startMs + i * bucketMs, ms, rate: (1000 * buckets.reduce((a, b) => a + b)) / ms, kind: attempt.failure ? "failed" : "streaming" });
  }
  return bars.filter((bar) => bar.rate > 0);
}

/** Chunks a second, on the waterfall's own time axis. */
function pace(call, attempts) {
  const bars = attempts.filter((a) => a.chunks > 0 && a.durationMs - a.firstChunkMs >= leastStreamMs).flatMap((a) => paceBars(a, call));
  if (bars.length === 0) return null;
  const peak = Math.max(...bars.map((bar) => bar.rate));
  const said = `${peak < 10 ? peak.toPrecision(2) : count(Math.round(peak))}/s`;
  return h("div.pace",
    h("span.label", "chunk pace"),
    h("span.track", { role: "img", "aria-label": `Chunks over time, at most ${said}` }, bars.map((bar) => h("i", {
      "data-kind": bar.kind,
      style: { left: `min(${percent(bar.atMs, call.totalMs)}, 100% - 2px)`, width: percent(bar.ms, call.totalMs), height: `${(100 * bar.rate) / peak}%` },
    }))),
    h("span.number.quiet", "peak ", h("br"), said));
}
