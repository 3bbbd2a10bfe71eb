// Bars over time. Each leads to the sessions behind it.

import { h } from "./dom.js";

const dayMs = 86_400_000;

/** A bar's time: a day is UTC's, as a budget's is, and a time of day is the reader's. */
function timeOf(ms, barMs) {
  if (barMs >= dayMs) return new Date(ms).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
  return new Date(ms).toLocaleString([], { weekday: barMs > 60_000 ? "short" : undefined, hour: "numeric", minute: "2-digit" });
}

/**
 * Each of series has a name, a colour and a value for a bar, and may have an href. They are stacked.
 * say gives a bar's figure in words, format a height's, and link the address of the sessions in a stretch of time.
 */
export function chart({ since, barMs, bars, total }, { id, title, series, say, format, link }) {
  const heights = bars.map((bar) => series.reduce((sum, { value }) => sum + value(bar), 0));
  const top = Math.max(...heights);
  const last = heights.findLastIndex((height) => height > 0);
  const column = (bar, i) => {
    if (heights[i] === 0) return h("span");
    const from = since + i * barMs;
    const said = `${timeOf(from, barMs)}: ${say(bar)}`;
    return h("a", { href: link({ since: from, until: from + barMs - 1 }), title: said, "aria-label": said, tabindex: i === last ? "0" : "-1" },
      series.map(({ colour, value }) => value(bar) > 0 && h("i", { "data-colour": colour, style: { height: `${(100 * value(bar)) / top}%` } })));
  };
  return h("section.card.chart", { id },
    h("header", h("h2", title), h("a.figure", { href: link({ since }) }, say(total))),
    h("p.axis", top > 0 ? format(top) : "\u00a0"),
    h("div.bars", bars.map(column)),
    h("p.axis", h("span", timeOf(since, barMs)), h("span", "now")),
    h("ul.legend", series.map(({ name, colour, href }) => name && h("li", h("i", { "data-colour": colour }), href ? h("a", { href }, name) : name))));
}

// Tab stops at one bar of a chart, and the arrows reach the rest.
addEventListener("keydown", ({ key, target, altKey }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (!step || altKey || !target.matches(".bars a")) return;
  const links = [...target.parentNode.querySelectorAll("a")];
  links[links.indexOf(target) + step]?.focus();
});
