// Strings only ever become text nodes here, so no prompt or reply can be markup.

/** h("a.brand", {href}, ...children) makes an element. False and absent values are left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    const { style, ...attributes } = children.shift();
    for (const [key, value] of Object.entries(attributes)) {
      if (present(value)) element.setAttribute(key, value);
    }
    Object.assign(element.style, style);
  }
  for (const child of children.flat(Infinity)) {
    if (present(child)) element.append(child);
  }
  return element;
}

const present = (value) => value !== undefined && value !== null && value !== false;

/** Makes a shown element like a fresh one. What has not changed keeps its focus, selection and scroll. */
export function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName) {
    shown.replaceWith(fresh);
  } else if (fresh.nodeType !== Node.TEXT_NODE) {
    patchAttributes(shown, fresh);
    patchChildren(shown, [...fresh.childNodes]);
  } else if (fresh.data.startsWith(shown.data)) {
    shown.appendData(fresh.data.slice(shown.length));
  } else {
    shown.data = fresh.data;
  }
}

function patchAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    // The page's policy allows styles through the object model only.
    if (name === "style") shown.style.cssText = value;
    else if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

/** A child with an id stays the same element when others arrive before it. */
export function patchChildren(parent, children) {
  children.forEach((child, i) => {
    const namesake = child.id && [...parent.children].find((shown) => shown.id === child.id);
    while (namesake && parent.childNodes[i] !== namesake) parent.childNodes[i].remove();
    const shown = parent.childNodes[i];
    if (shown && (shown.id || "") === (child.id || "")) patch(shown, child);
    else parent.insertBefore(child, shown ?? null);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/** Returns the address of a view. Parameters that are false, empty or absent are left out. */
export function address(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => present(value) && value !== ""));
  return "#/" + path + (query.size ? "?" + query : "");
}

export const sessionAddress = (id, parameters) => address("s/" + encodeURIComponent(id), parameters);

export const badge = (state, text = state) => h("span.badge", { "data-state": state }, text);

export const labelChips = (labels) => Object.entries(labels ?? {}).map(([key, value]) => h("span.tag", `${key}=${value}`));

/** Keeps each number on one line with its unit. */
export const sentence = (text) => text.replace(/(\d) (?=(ms|s|min|h)\b)/g, "$1\u00a0");

export const count = (n) => n.toLocaleString("en");

export const percent = (part, whole) => `${(100 * part) / Math.max(whole, 1)}%`;

export function duration(ms) {
  if (ms < 2000) return `${ms} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60 ? `${minutes} min ${Math.floor(ms / 1000) % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function moment(unixMs) {
  const at = new Date(unixMs);
  const today = at.toDateString() === new Date().toDateString();
  return h("time", { datetime: at.toISOString() }, at.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "medium" }));
}
