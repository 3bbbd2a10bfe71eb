import { sessionAddress } from "./address.js";
import { sessionPath } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { heading } from "./heading.js";

export async function showLines({ id, query, get, draw }) {
  const { lines, next } = await get(sessionPath(id, "/lines?" + query));
  const chunks = query.has("chunks") && 1;
  const from = query.get("from");
  const link = (name, parameters, text) => h("a", { id: name, href: sessionAddress(id, { raw: 1, chunks, ...parameters }) }, text);
  draw(
    heading(id, "raw"),
    h("p.facts", h("span", "The recording's lines, as they stood when this view was opened."), link("chunks", { chunks: !chunks && 1, from }, chunks ? "Hide chunks" : "Show chunks")),
    h("ol.card.lines", lines.map((line) =>
      h("li", { tabindex: "-1", "data-stop": "" },
        h("span.number.quiet", line.seq < 0 ? "" : line.seq), h("strong", line.type),
        h("code", line.text, line.cut && h("span.quiet", `… ${count(line.bytes)} bytes in all`))))),
    h("nav.pager", { "aria-label": "Pages" }, from && link("first", {}, "← First"), next && link("later", { from: next }, "Later →")),
  );
  return false;
}
