import { Refusal, download, hasToken, setToken } from "./api.js";
import { address, patchChildren, sessionAddress } from "./dom.js";
import { showList } from "./list.js";
import { showLines } from "./lines.js";
import { showSession } from "./session.js";

const refreshMs = 1000;
const [main, view, notice, filters, unlock, go] = ["main", "#view", "#notice", "#filters", "#unlock", "#go"].map((s) => document.querySelector(s));

let visit = new AbortController();

function place() {
  const [, id, query] = location.hash.match(/^#\/(?:s\/([^?]*))?\??(.*)/) ?? [];
  return { id: id && decodeURIComponent(id), query: new URLSearchParams(query) };
}

function say(message) {
  notice.hidden = !message;
  if (notice.textContent !== message) notice.textContent = message;
}

/** Shows what the address names, and asks again for as long as its view says that more may come. */
async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const { id, query } = place();
  const showView = !id ? showList : query.has("raw") ? showLines : showSession;
  const draw = (...children) => {
    if (signal.aborted) return;
    say("");
    view.removeAttribute("aria-busy");
    patchChildren(view, children.flat().filter(Boolean));
  };
  document.title = id ? `${id} · llmbus` : "llmbus";
  [unlock.hidden, filters.hidden] = [true, Boolean(id)];
  for (let more = true; more && !signal.aborted; await new Promise((resume) => setTimeout(resume, refreshMs))) {
    try {
      more = await showView({ id, query, signal, draw });
    } catch (error) {
      more = !signal.aborted && report(error);
    }
  }
}

/** Tells the reader of an error, and returns whether asking again may help. */
function report(error) {
  view.removeAttribute("aria-busy");
  if (!(error instanceof Refusal)) {
    say("The gateway cannot be reached.");
    return true;
  }
  if (error.status < 500) view.replaceChildren();
  if (error.status === 401) {
    say(hasToken() ? "The gateway did not accept that token." : "");
    [unlock.hidden, filters.hidden] = [false, true];
    unlock.token.select();
    unlock.token.focus();
    return false;
  }
  say(error.message);
  return error.status === 404 || error.status >= 500;
}

function navigate() {
  const { id, query } = place();
  for (const field of filters.elements) {
    if (field.type === "checkbox") field.checked = query.has(field.name);
    else field.value = query.get(field.name) ?? "";
  }
  say("");
  view.replaceChildren();
  view.setAttribute("aria-busy", "true");
  if (id || !filters.contains(document.activeElement)) main.focus({ preventScroll: true });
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
  navigate();
});
filters.addEventListener("change", () => (location.hash = address("", Object.fromEntries(new FormData(filters)))));

view.addEventListener("click", ({ target }) => {
  if (target.id === "download") download(place().id).catch(report);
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

// A browser has only a few connections to a host, so a tab that nobody sees lets go of its own.
document.addEventListener("visibilitychange", () => (document.hidden ? visit.abort() : show()));
addEventListener("hashchange", navigate);
navigate();
