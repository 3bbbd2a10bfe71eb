// One block of a message.

import { blobAddress, sessionPath } from "./api.js";
import { h } from "./dom.js";
import { clip, count, size } from "./format.js";

// The addresses of the images that the reader has asked for, by their digests.
const images = new Map();

/** session is the id of the log that has the block. more is shown under a text that is cut. */
export function block(excerpt, session, more) {
  const { text, type, skipped } = excerpt;
  return [
    skipped && h("p.quiet", `${count(skipped)} earlier blocks are in the recording.`),
    h("div.block", { "data-from": excerpt.from, "data-type": type, "data-error": excerpt.isError && "" },
      h("h3", excerpt.earlier && "earlier · ", title(excerpt), excerpt.toolCallId && h("span.id", "#" + clip(excerpt.toolCallId, 40))),
      // A text that may scroll has to be within a keyboard's reach.
      text !== "" && h("div.text", { tabindex: (text.length > 600 || text.split("\n").length > 10) && "0" }, text),
      type === "image" && picture(excerpt, session),
      excerpt.cut && more()),
  ];
}

function title({ from, type, name, isError, arguments: asked, mediaType, bytes }) {
  const tool = clip(name ?? "a tool", 80);
  switch (type) {
    case "text":
      return from;
    case "reasoning":
      return type;
    case "tool-call":
      return `${from} calls ${tool}`;
    case "tool-result":
      return [`${isError ? "error" : "result"} of ${tool}`, asked && h("code", clip(asked, 120))];
    default:
      return [from, type === "native" ? "provider's own block" : type, name, mediaType, bytes && size(bytes)].filter(Boolean).map((part) => clip(part, 120)).join(" · ");
  }
}

function picture({ digest }, session) {
  if (!digest) return h("p.more.quiet", "The log has only its address, which this page does not load.");
  if (images.has(digest)) return h("img", { src: images.get(digest), alt: "The image in this message" });
  return h("button.more", { type: "button", "data-action": "showImage", "data-session": session, "data-digest": digest }, "Show image");
}

export async function showImage({ dataset: { session, digest } }) {
  images.set(digest, await blobAddress(sessionPath(session, "/images/" + digest)));
}

export function forgetImages() {
  images.forEach((address) => URL.revokeObjectURL(address));
  images.clear();
}
