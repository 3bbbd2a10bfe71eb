// A form of filters shows the address's parameters, and changes them.

import { address, current, parametersOf } from "./address.js";
import { h } from "./dom.js";
import { duration } from "./format.js";

const typingMs = 300;
let typing;

const fields = (form) => [...form.elements].filter((field) => field.name);

export function fill(form, query) {
  clearTimeout(typing);
  for (const field of fields(form)) {
    const value = query.getAll(field.name).join(",");
    if (field.type === "checkbox") {
      field.checked = query.has(field.name);
      continue;
    }
    if (field.options && ![...field.options].some((option) => option.value === value)) {
      field.append(h("option", { value }, `${field.dataset.phrase} ${duration(Number(value))}`));
    }
    field.value = value;
  }
}

/** Calls changed after each change of the address. Text counts as it is typed: were it to count when its field is left, that click would be lost. */
export function onFilter(form, changed) {
  const apply = () => {
    clearTimeout(typing);
    const { path, query } = current();
    const values = fields(form).map((field) => [field.name, field.type === "checkbox" ? field.checked && 1 : field.value]);
    const next = address(path, { ...parametersOf(query), ...Object.fromEntries(values), afterCreatedAt: false, afterId: false });
    if (next !== location.hash) history.pushState(null, "", next);
    changed();
  };
  form.addEventListener("input", ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(apply, target.matches("select, [type=checkbox]") ? 0 : typingMs);
  });
  form.addEventListener("keydown", ({ key, target }) => key === "Enter" && target.matches("input") && apply());
}

export const stopTyping = () => clearTimeout(typing);
