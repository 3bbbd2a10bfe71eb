import { sessionAddress } from "./address.js";
import { postJSON, sessionPath } from "./api.js";
import { h } from "./dom.js";
import { badge, inPlainSight, moment } from "./format.js";

const nameKey = "llmbus-name";
const refreshMs = 1000;

export async function showApprovals({ get, draw, memory }) {
  const { approvals, more } = await get("approvals");
  const cards = approvalCards(approvals, memory);
  draw(
    h("h1", "Approvals"),
    cards.length > 0 ? cards : h("p.card.empty", "No tool call is waiting for a person."),
    more && h("p.quiet", "Older sessions are waiting too. They appear as these are decided."));
  return refreshMs;
}

/** A card keeps its place once it is shown, and new ones come last, so that no other call's button slides under the pointer. */
export function approvalCards(waiting, memory) {
  const shown = (memory.approvals ??= new Map());
  for (const approval of waiting) {
    if (!shown.has(approval.digest)) shown.set(approval.digest, approval);
  }
  return [...shown.values()].map((approval) => card(approval, !approval.decided && waiting.some(({ digest }) => digest === approval.digest)));
}

function card(approval, waits) {
  const { digest, session, runId, agent, name, why, until, decided } = approval;
  const disabled = !waits && "";
  const button = (kind, text) => h("button." + kind, { type: "button", disabled, "data-action": "decide" }, text);
  return h("section.card.approval", { id: "approval-" + digest, "data-digest": digest, tabindex: "-1", "data-stop": "" },
    h("header",
      h("h2.id.plain", inPlainSight(name)),
      h("span.quiet", agent ? `asked by ${agent} in ` : "asked in ", h("a.id", { href: sessionAddress(session, { view: "run", run: runId }) }, session)),
      until && h("span.quiet", "times out at ", moment(Date.parse(until)))),
    why && h("p.why", inPlainSight(why)),
    h("pre.plain", inPlainSight(laidOut(approval.arguments ?? ""))),
    h("div.decision",
      h("input", { name: "reason", disabled, "aria-label": "Reason", placeholder: "Reason (the model is told it on a denial)", autocomplete: "off" }),
      h("input", { name: "name", disabled, "aria-label": "Your name", placeholder: "Your name", maxlength: 80, value: waits && localStorage.getItem(nameKey) }),
      button("approve", "Approve"), button("deny", "Deny")),
    h("p.verdict", { role: "status" }, verdict(decided, waits)));
}

function verdict(decided, waits) {
  if (decided) return badge(decided.approved ? "succeeded" : "failed", `${decided.approved ? "approved" : "denied"} by ${decided.by}`);
  return waits ? badge("awaiting-approval") : badge("gone", "no longer waiting");
}

const jsonToken = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s"{}[\],:]+/g;
const maxIndent = 12;

/** Indents JSON, and reads its escapes. It goes by tokens, since parsing would round a number and hide a repeated key. */
function laidOut(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = (change) => "\n" + "  ".repeat(Math.min((depth += change), maxIndent));
  return text.match(jsonToken).map((token) => {
    if (token.startsWith('"')) return JSON.stringify(JSON.parse(token));
    if ("{[".includes(token)) return token + newLine(1);
    if ("}]".includes(token)) return newLine(-1) + token;
    return token === "," ? token + newLine(0) : token === ":" ? ": " : token;
  }).join("").replace(/\n *(?=\n)/g, "");
}

export async function decide(button, { memory }) {
  const element = button.closest(".approval");
  const approval = memory.approvals.get(element.dataset.digest);
  const [reason, name] = ["reason", "name"].map((field) => element.querySelector(`[name=${field}]`).value);
  const approved = button.matches(".approve");
  localStorage.setItem(nameKey, name);
  element.focus({ preventScroll: true }); // the button is about to be disabled
  const { by } = await postJSON(sessionPath(approval.session, "/decisions"), { digest: approval.digest, approved, reason, name });
  approval.decided = { approved, by };
}
