// A message's body: as it is, as indented JSON if it is that, or as hex.

import { link } from "../lib/address.js";
import { bytesOf, hexDump, indentJSON, isBinary, isJSON, textOf } from "../lib/body.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { card } from "./layout.js";

// A larger body is cut, and can be downloaded whole.
export const shownBytes = 64 << 10;

// Text has a sign of eight characters for each control character, so less of a binary body is shown as text.
const shownBinaryAsText = 4 << 10;

// bodyCard shows the body in the form that the route names.
export function bodyCard({ path, query }, message, download) {
  const binary = isBinary(message);
  const forms = { text: "Text", ...(!message.bodyCut && isJSON(message.body) && { json: "Indented" }), hex: "Hex" };
  const form = Object.hasOwn(forms, query.body) ? query.body : binary ? "hex" : "text";
  const limit = binary && form === "text" ? shownBinaryAsText : shownBytes;
  return card("Body",
    h("div.actions", {},
      h("span.muted", {}, bytes(message.bodySize)),
      h("nav.segments", { "aria-label": "Form of the body" }, Object.entries(forms).map(([body, name]) =>
        h("a", { href: link(path, { ...query, body }), "aria-current": body === form && "true" }, name))),
      h("a.button", { href: download, download: true }, "Download")),
    h("pre.body", { key: form, class: form === "hex" && "hex", tabindex: 0 }, content(message, form, binary)),
    message.bodySize > limit && h("footer", {}, `This is the first ${bytes(limit)} of ${bytes(message.bodySize)}. Download the body to see all of it.`));
}

function content(message, form, binary) {
  switch (form) {
    case "hex":
      return hexDump(bytesOf(message));
    case "json":
      return indentJSON(message.body).map(({ kind, text }) => (kind === "mark" ? text : h("span", { class: kind }, text)));
    default:
      return binary ? textOf(bytesOf(message).subarray(0, shownBinaryAsText)) : message.body;
  }
}
