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
function patch(shown, fresh) {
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
    // The reader opens and closes a <details>.
    if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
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
