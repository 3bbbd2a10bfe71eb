import { current, sessionAddress } from "./address.js";
import { Refusal, getJSON, hasToken, setToken } from "./api.js";
import { decide, showApprovals } from "./approvals.js";
import { forgetImages, showImage } from "./block.js";
import { patchChildren } from "./dom.js";
import { fill, onFilter, stopTyping } from "./filters.js";
import { download } from "./heading.js";
import { showLines } from "./lines.js";
import { forgetSearch, showList, stopSearch } from "./list.js";
import { showOverview } from "./overview.js";
import { arrive, followingReplies, leave } from "./place.js";
import { showRun } from "./run.js";
import { showMore, showSession } from "./session.js";

const [retryMs, mishapMs] = [1000, 6000];
const [main, view, notice, mishap, unlock, go] = ["main", "#view", "#notice", "#mishap", "#unlock", "#go"].map((s) => document.querySelector(s));
const forms = [...document.querySelectorAll("form.filters")];

// What a button's data-action names. The view is drawn again after each.
const actions = { decide, download, showImage, showMore, stopSearch };

const sections = new Map([["overview", showOverview], ["approvals", showApprovals]]);

let asking = new AbortController();
// What the view keeps from one drawing to the next, until the reader goes elsewhere.
let memory;

function viewOf({ path, id, query }) {
  if (id) return query.has("raw") ? showLines : query.get("view") === "run" ? showRun : showSession;
  return sections.get(path) ?? showList;
}

function say(where, message) {
  where.hidden = !message;
  if (where.textContent !== message) where.textContent = message;
}

/** Draws what the address names, and again after as many milliseconds as its view returns. */
async function show() {
  asking.abort();
  const { signal } = (asking = new AbortController());
  const place = current();
  const get = async (path) => {
    const answer = await getJSON(path, signal, () => say(notice, "The gateway is not answering. What you see may be out of date."));
    signal.throwIfAborted();
    return answer;
  };
  const draw = (...children) => {
    say(notice, "");
    view.removeAttribute("aria-busy");
    followingReplies(() => patchChildren(view, children.flat().filter(Boolean)));
    if (!memory.arrived) arrive(place.query);
    memory.arrived = true;
  };
  while (!signal.aborted) {
    const waitMs = await viewOf(place)({ ...place, get, draw, memory }).catch((error) => !signal.aborted && report(error));
    if (!waitMs) return;
    await new Promise((resume) => setTimeout(resume, waitMs));
  }
}

const messageOf = (error) => (error instanceof Refusal ? error.message : "The gateway cannot be reached.");

/** Tells the reader why a view is missing or stale, and returns when to ask again, if that may help. */
function report(error) {
  view.removeAttribute("aria-busy");
  if (error.status < 500) {
    view.replaceChildren();
    memory = {};
  }
  if (error.status === 401) {
    say(notice, hasToken() ? "The gateway did not accept that token." : "");
    for (const form of [unlock, ...forms]) form.hidden = form !== unlock;
    unlock.token.select();
    unlock.token.focus();
    return false;
  }
  say(notice, messageOf(error));
  return (!error.status || error.status === 404 || error.status >= 500) && retryMs;
}

function navigate() {
  const { path, id, query } = current();
  const section = sections.has(path) ? path : "";
  document.title = id ? `${id} · llmbus` : "llmbus";
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === "#/" + section ? "page" : null;
  stopTyping();
  unlock.hidden = true;
  for (const form of forms) {
    form.hidden = Boolean(id) || form.dataset.section !== section;
    if (!form.hidden) fill(form, query);
  }
  say(notice, "");
  say(mishap, "");
  view.replaceChildren();
  view.setAttribute("aria-busy", "true");
  forgetImages();
  main.focus({ preventScroll: true });
  memory = {};
  show();
}

function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
    form.reset();
  });
}

onSubmit(go, () => (location.hash = sessionAddress(go.session.value.trim())));
onSubmit(unlock, () => {
  setToken(unlock.token.value.trim());
  forgetSearch(); // it holds what another token could see
  navigate();
});
for (const form of forms) {
  onFilter(form, () => {
    forgetSearch();
    memory = { arrived: true };
    show();
  });
}

let mishapTimer;

async function act(button) {
  clearTimeout(mishapTimer);
  say(mishap, "");
  try {
    await actions[button.dataset.action](button, { ...current(), memory });
  } catch (error) {
    say(mishap, `${button.textContent} failed. ${messageOf(error)}`);
    mishapTimer = setTimeout(say, mishapMs, mishap, "");
  }
  show();
}

addEventListener("click", ({ target, ctrlKey, metaKey, shiftKey }) => {
  const button = target.closest("[data-action]");
  if (button) act(button);
  // A link to the present address changes nothing that the browser would tell of.
  else if (target.closest("a")?.href === location.href && !ctrlKey && !metaKey && !shiftKey) arrive(current().query);
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input:not([type=checkbox])")) return;
  if (event.key === "/") {
    event.preventDefault();
    go.session.focus();
  } else if (event.key === "j" || event.key === "k") {
    const stops = [...view.querySelectorAll("[data-stop]")];
    const at = stops.findIndex((stop) => stop.contains(document.activeElement));
    stops[event.key === "j" ? at + 1 : Math.max(at - 1, 0)]?.focus();
  }
});

document.addEventListener("visibilitychange", () => (document.hidden ? asking.abort() : unlock.hidden && show()));
addEventListener("hashchange", ({ oldURL }) => {
  leave(new URL(oldURL).hash);
  navigate();
});
navigate();
