import { h } from "./dom.js";

export const badge = (state, text = state.replace("-", " ")) => h("span.badge", { "data-state": state }, text);

export const labelTexts = (labels) => Object.entries(labels ?? {}).map(([key, value]) => `${key}=${value}`);

export const tags = (texts) => texts.map((text) => h("span.tag", text));

/** Keeps each number on one line with its unit. */
export const sentence = (text) => text.replace(/(\d) (?=(ms|s|min|h)\b)/g, "$1\u00a0");

export const clip = (text, length = 500) => (text.length > length ? text.slice(0, length) + "…" : text);

export const count = (n, decimals = 0) => n.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });

export const plural = (n, one, many = one + "s") => `${count(n)} ${n === 1 ? one : many}`;

export const percent = (part, whole) => `${(100 * part) / Math.max(whole, 1)}%`;

export function duration(ms) {
  if (ms < 2000) return `${ms} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  return minutes < 60 ? `${minutes} min ${Math.floor(ms / 1000) % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Returns a format for a column of durations, which gives them all one unit. */
export const durationsLike = (all) => (all.every((ms) => ms < 10_000) ? (ms) => `${count(ms)} ms` : (ms) => `${count(ms / 1000, 2)} s`);

/** Dollars to the cent, or to three digits if there is less than one, as the commands give them. */
export function dollars(usd) {
  const small = usd < 1 && Number(usd.toPrecision(3));
  return "$" + (small && small !== Number(small.toFixed(2)) ? small.toLocaleString("en", { maximumSignificantDigits: 3 }) : count(usd, 2));
}

/** What is unknown is never shown as nothing. */
export function cost({ costUsd, costUnknown }) {
  if (costUsd === undefined) return costUnknown ? "unknown" : "";
  return dollars(costUsd) + (costUnknown ? ` +\u00a0${count(costUnknown)}\u00a0unknown` : "");
}

export const size = (bytes) => (bytes < 1024 ? `${bytes} bytes` : bytes < 1 << 20 ? `${count(bytes / 1024)} KiB` : `${count(bytes / (1 << 20), 1)} MiB`);

export function moment(unixMs) {
  const at = new Date(unixMs);
  const today = at.toDateString() === new Date().toDateString();
  return h("time", { datetime: at.toISOString() }, at.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "medium" }));
}

// What takes no room, passes for a space, or turns the text around it.
const unseen = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

/** Returns text with each character that could not be seen spelled out as its code. */
export const inPlainSight = (text) =>
  text.split(unseen).map((part, i) => (i % 2 ? h("span.unseen", "U+" + part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")) : part)).filter(Boolean);
