// Everything that decides what a view shows is in the address, so that it can be shared.

const listKey = "llmbus-list";

/** Returns the address of a view. Parameters that are false, empty or absent are left out, and a list repeats its parameter. */
export function address(path, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const query = new URLSearchParams(pairs.filter(([, value]) => (value ?? false) !== false && value !== ""));
  return "#/" + path + (query.size ? "?" + query : "");
}

export const sessionAddress = (id, parameters) => address("s/" + encodeURIComponent(id), parameters);

/** Returns a query as address takes it, with nothing lost of a parameter that is repeated or has no value. */
export const parametersOf = (query) => Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name).map((value) => value || 1)]));

/** Returns what the address names: a path, a session's id if that is one's, and a query. */
export function current() {
  const [, path = "", query] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { path, id: path.startsWith("s/") && decoded(path.slice(2)), query: new URLSearchParams(query) };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // the gateway then says what is wrong with it
  }
}

// The address of what is drawn. Just after a link is followed, the browser's is already another.
let drawn;

export const noteDrawn = () => (drawn = location.href);

/** Changes the parameters of what is drawn, with no new entry in the history. */
export function amend(parameters) {
  if (drawn !== location.href) return;
  const { path, query } = current();
  history.replaceState(null, "", address(path, { ...parametersOf(query), ...parameters }));
  noteDrawn();
}

/** The list as the reader last saw it, filters and page included. */
export const lastList = () => sessionStorage.getItem(listKey) ?? "#/";

export const rememberList = () => sessionStorage.setItem(listKey, location.hash || "#/");
