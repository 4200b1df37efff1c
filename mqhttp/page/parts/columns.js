// The columns that lists of messages share.

import { link } from "../lib/address.js";
import { preview } from "../lib/body.js";
import { h } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { topicLink } from "./layout.js";

// messageLink goes on working when the message fires, is moved or is redriven. The offset tells apart those with one ID.
export const messageLink = ({ topic, id, commitLogOffset }) => link(["topics", topic, "message"], { id, at: String(commitLogOffset) });

// Ids differ at their end.
export const idColumn = {
  title: "ID",
  kind: "name",
  cell: (m) => h("a.mono", { href: messageLink(m), title: m.id }, m.id.length > 12 ? `…${m.id.slice(-10)}` : m.id),
};

// textColumn is left out of a list in which no message has the text.
export function textColumn(title, kind, text) {
  return { title, kind, optional: true, cell: (m) => (text(m) ? h("span", { title: text(m) }, text(m)) : null) };
}

export const topicColumn = { title: "Topic", kind: "short", cell: (m) => topicLink(m.topic) };
export const storedColumn = { title: "Stored", cell: (m) => h("time", { datetime: m.storeTime }, dateTime(m.storeTime)) };
export const tagColumn = textColumn("Tag", "short", (m) => m.tag);
export const keysColumn = textColumn("Keys", "short", (m) => m.keys?.join(" "));
export const uniqueKeyColumn = textColumn("Unique key", "short", (m) => m.uniqueKey);
export const errorColumn = textColumn("Last error", "wide error", (m) => m.lastError);
export const bodyColumn = { title: "Body", kind: "wide mono muted", cell: preview };

// buttonsColumn has a row's actions, if changes are allowed.
export function buttonsColumn(canChange, cell) {
  return canChange && { title: "Actions", kind: "buttons", cell };
}
