import { address, sessionAddress } from "./address.js";
import { h } from "./dom.js";
import { clip, count, dollars, moment } from "./format.js";

// The shares of a limit from which its bar is a warning, and an alarm.
const [nearly, spent] = [0.75, 0.95];

export function budgets(all) {
  if (!(all?.length > 0)) return null;
  return h("section.card.chart", { id: "budgets" }, h("header", h("h2", "Budgets")), all.map((budget) =>
    h("div.budget",
      h("h3", `${dollars(budget.limitUsd)} for each ${clip(budget.per, 60)}`, budget.period && [` a ${budget.period}, until `, moment(Date.parse(budget.resetsAt))]),
      budget.balances.length > 0 ? h("ul", budget.balances.map(balance)) : h("p.quiet", "Nothing is spent yet."),
      budget.more > 0 && h("p.quiet", `and ${count(budget.more)} with more left`))));
}

function balance({ per, value, limitUsd, spentUsd, reservedUsd, since }) {
  const share = (usd) => usd / limitUsd || 0;
  const part = (colour, usd) => h("i", { "data-colour": colour, style: { width: `${100 * Math.min(share(usd), 1)}%` } });
  const href = per === "session" ? sessionAddress(value) : address("", { label: `${per}=${value}`, since: since && Date.parse(since) });
  return h("li",
    value ? h("a", { href }, clip(value, 60)) : h("span", value === "" ? `no ${per}` : "unnamed"),
    h("span.number", dollars(spentUsd), reservedUsd > 0 && h("span.quiet", ` + ${dollars(reservedUsd)} reserved`), h("span.quiet", ` · ${Math.floor(100 * share(spentUsd))}%`)),
    h("span.meter", { "aria-hidden": "true" }, part(share(spentUsd) >= spent ? "bad0" : share(spentUsd) >= nearly ? "bad1" : 2, spentUsd), part("rest", reservedUsd)));
}
