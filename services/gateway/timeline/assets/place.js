// The reader's place in a view: it is in the address if it is a call, and is otherwise kept for their return.

import { amend, noteDrawn } from "./address.js";

const places = new Map();

history.scrollRestoration = "manual"; // the browser would try before the view has arrived

/** Notes the place in the view that is being left. It goes by the focused row, since new rows move the rest. */
export function leave(address) {
  const row = document.activeElement.closest("#view [id]");
  places.set(address || "#/", { y: scrollY, id: row?.id, top: row?.getBoundingClientRect().top });
}

/** Goes to the call that the address names, or else to where the reader left this address. */
export function arrive(query) {
  noteDrawn();
  const call = document.getElementById("call-" + (query.get("call") ?? query.get("open")));
  if (call) {
    call.focus({ preventScroll: true });
    return call.scrollIntoView();
  }
  const { y = 0, id, top } = places.get(location.hash || "#/") ?? {};
  const row = document.getElementById(id);
  scrollTo(0, row ? scrollY + row.getBoundingClientRect().top - top : y);
  (row?.querySelector("[data-stop]") ?? row)?.focus({ preventScroll: true });
}

function inSight(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > innerHeight / 8 && top < innerHeight;
}

function nameCall(call) {
  if (call) amend({ call: call.dataset.index });
}

addEventListener("focusin", ({ target }) => nameCall(target.closest(".call")));
addEventListener("scrollend", () => {
  const focused = document.activeElement.closest(".call");
  nameCall(focused && inSight(focused) ? focused : scrollY > 0 && [...document.querySelectorAll(".call")].find(inSight));
});

/** Runs a change to the page. A live reply then shows its end, unless the reader has scrolled back in it. */
export function followingReplies(change) {
  const live = () => [...document.querySelectorAll(".live .text")];
  const before = live();
  const held = before.filter((text) => text.scrollHeight - text.scrollTop - text.clientHeight > 8);
  change();
  for (const text of [...before, ...live()]) {
    if (!held.includes(text)) text.scrollTop = text.scrollHeight;
  }
}
