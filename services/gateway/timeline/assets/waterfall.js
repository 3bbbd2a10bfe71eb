import { h } from "./dom.js";
import { count, percent } from "./format.js";

/** Segments as bars, on an axis of spanMs. */
export const track = (segments, spanMs) =>
  h("span.track", { "aria-hidden": "true" }, segments.map(({ kind, startMs, durationMs }) =>
    h("i", { "data-kind": kind, style: { left: `min(${percent(startMs, spanMs)}, 100% - 3px)`, width: percent(durationMs, spanMs) } })));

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
export function pace(call, attempts) {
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
