import { get } from "./api.js";
import { address, badge, count, duration, h, labelChips, moment, sessionAddress } from "./dom.js";

export async function showList({ query, signal, draw }) {
  const { sessions, more } = await (await get("?" + query, signal)).json();
  const { afterId, afterCreatedAt, ...filter } = Object.fromEntries(query);
  const last = sessions.at(-1);
  draw(
    last ? table(sessions) : nothing(query.size > 0),
    h("nav.pager", { "aria-label": "Pages" },
      afterId && h("a", { href: address("", filter) }, "← Newest"),
      more && h("a", { id: "older", href: address("", { ...filter, afterCreatedAt: last.createdAt, afterId: last.id }) }, "Older →")),
  );
  return true;
}

const nothing = (filtered) =>
  h("p.card.empty", filtered ? "No session passes these filters." : ["No sessions yet. Make a call, such as ", h("code", 'llmbus call "Hello"'), ", and it appears here."]);

function table(sessions) {
  const head = (name, text) => h(name, { scope: "col" }, text);
  return h("table.card.sessions",
    h("thead", h("tr",
      head("th", "Session"), head("th", "State"), head("th.wide", "Started"), head("th.wide", "Route"),
      head("th.number.wide", "Calls"), head("th.number", "Retries"), head("th.number", "Duration"), head("th.number.wide", "Tokens in / out"))),
    h("tbody", sessions.map(row)));
}

function row(s) {
  const input = s.usage.inputTokens + (s.usage.cacheReadTokens ?? 0) + (s.usage.cacheWriteTokens ?? 0);
  return h("tr", { id: "session-" + s.id },
    h("td.name", h("a.id", { href: sessionAddress(s.id), "data-stop": "" }, s.id),
      s.parentSession && h("span.tag", "fork"), s.pruned && h("span.tag", "archived"), labelChips(s.labels)),
    h("td", badge(s.state), s.failure && h("span.code", s.failure)),
    h("td.wide.quiet", moment(s.createdAt)),
    h("td.wide.name", (s.routes ?? []).join(", ")),
    h("td.number.wide", count(s.calls)),
    h(s.retries ? "td.number.retried" : "td.number.quiet", count(s.retries)),
    h("td.number", duration(s.durationMs)),
    h("td.number.wide", `${count(input)} / ${count(s.usage.outputTokens)}`));
}
