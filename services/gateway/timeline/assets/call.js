import { sessionAddress } from "./address.js";
import { block } from "./block.js";
import { h } from "./dom.js";
import { badge, clip, cost, count, duration, durationsLike, labelTexts, moment, sentence, tags } from "./format.js";
import { pace, track } from "./waterfall.js";

// A call that retries without limit shows its first and last attempts.
const attemptsAtEachEnd = 10;

/** One call of the session id: the conversation beside the waterfall. */
export function callCard(call, { id, index, alone, opened }) {
  const hidden = Math.max(call.attempts.length - 2 * attemptsAtEachEnd, 0);
  const shown = (number = 0) => number <= attemptsAtEachEnd || number > attemptsAtEachEnd + hidden;
  const attempts = call.attempts.filter((attempt) => shown(attempt.attempt));
  let latest = 0;
  const segments = call.segments.filter((segment) => shown((latest = segment.attempt ?? latest)));
  const more = () => (opened ? h("span.more.quiet", "The rest is in the recording.") : h("button.more", { type: "button", "data-action": "showMore" }, "Show more"));
  const blocks = (excerpts = []) => excerpts.map((excerpt) => block(excerpt, id, more));
  return h("div.call", { id: "call-" + index, tabindex: "-1", "data-stop": "", "data-index": index },
    gap(call.before),
    h("section.card",
      h("header",
        h("h2", h("a", { href: sessionAddress(id, { call: index }), title: "This call's address" }, `Turn ${call.turn}, step ${call.step}`)),
        badge(call.state), tags(labelTexts(call.labels)),
        !alone && h("span.said", sentence(call.summary)), call.startedAt && h("span.quiet.at", moment(call.startedAt))),
      h("div.sides",
        h("div.conversation",
          blocks(call.input?.toSorted((a, b) => isSystemPrompt(b) - isSystemPrompt(a))),
          attempts.map((attempt) => reply(attempt, blocks(attempt.output))),
          call.failure && ending(call)),
        h("div.timing",
          waterfall(segments, call),
          hidden > 0 && h("p.quiet", `${count(hidden)} attempts in the middle are not shown.`),
          call.retryInMs !== undefined && h("p.countdown", { role: "timer" }, countdown(call.retryInMs)),
          pace(call, attempts),
          !alone && call.tokens && h("p.quiet", "Tokens: ", call.tokens),
          !alone && call.attempts.some(({ finish }) => finish) && h("p.quiet", "Cost: ", call.money ?? cost(call)),
          changes(attempts)))));
}

const isSystemPrompt = ({ from, earlier }) => from === "system" && !earlier;

function ending({ state, failure, reason, attempts }) {
  const saidAbove = attempts.at(-1)?.failure?.message === failure.message;
  return h("p.failure", h("strong", state === "failed" ? "The call failed" : "The call was cancelled"), " ", failure.code,
    !saidAbove && ": " + clip(failure.message), state === "failed" && reason && ` (${reason})`);
}

function countdown(ms) {
  if (ms === 0) return "The next attempt is due";
  return "Next attempt in " + (ms < 120_000 ? `${Math.ceil(ms / 1000)} s` : duration(ms));
}

/** The time between two calls. */
export function gap(between) {
  if (!between) return null;
  const { kind, summary, durationMs, tools } = between;
  if (kind !== "tools") return durationMs > 0 && h("p.gap", summary ?? `${duration(durationMs)} idle, not counted`);
  return h("p.gap", h("i", { "data-kind": "tools" }), summary ?? `${duration(durationMs)} in tools`, tools && ": " + clip(tools.join(", ")));
}

function reply(attempt, blocks) {
  if (!attempt.failure) return blocks.length > 0 && h(attempt.finish ? "div.reply" : "div.reply.live", blocks);
  return h("div.reply.abandoned",
    h("p", h("strong", `Attempt ${attempt.attempt} ${blocks.length > 0 ? "abandoned" : "failed"}`), " ", attempt.failure.code, ": ", clip(attempt.failure.message)),
    blocks);
}

function waterfall(segments, call) {
  const took = durationsLike(segments.map((segment) => segment.durationMs));
  return h("ol.waterfall", segments.map((segment) =>
    h("li", h("span.label", segment.label), track([segment], call.totalMs), h("span.number", took(segment.durationMs)), segment.note && h("span.note", clip(segment.note)))));
}

/** What llmbus changed in the request. A retry that was sent the same is not listed again. */
function changes(attempts) {
  return attempts.filter(({ changes }, i) => changes && JSON.stringify(changes) !== JSON.stringify(attempts[i - 1]?.changes)).map((attempt) =>
    h("div.changes",
      h("h3", `What llmbus changed for ${attempt.route}/${attempt.model}`),
      h("ul", attempt.changes.map((change) =>
        h("li", change.action, " ", h("code", clip(change.field)), change.count && ` in ${count(change.count)} places`, ": ", clip(change.reason))))));
}
