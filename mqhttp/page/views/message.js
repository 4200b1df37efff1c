// One message of any list, with every field.

import { letterButtons } from "../actions/dead.js";
import { pendingButtons } from "../actions/pending.js";
import { scheduledButtons } from "../actions/scheduled.js";
import { address, go, link } from "../lib/address.js";
import { apiURL } from "../lib/api.js";
import { hexDump, indentJSON, isJSON } from "../lib/body.js";
import { h } from "../lib/dom.js";
import { bytes, preciseTime } from "../lib/format.js";
import { pendingState } from "../parts/groups.js";
import { badge, card, heading, notice, relativeTime, topicLink } from "../parts/layout.js";

// A larger body is cut, and can be downloaded whole.
const shownBytes = 64 << 10;

// lists has what differs between the lists that a message can be in. The
// default list of a topic or group is shown at its owner's own URL.
const lists = {
  messages: { section: "Topics", isDefault: true },
  scheduled: { section: "Topics", status: () => badge(null, "Scheduled"), buttons: scheduledButtons },
  pending: { section: "Groups", isDefault: true, status: pendingState, buttons: pendingButtons },
  dead: { section: "Groups", status: () => badge("bad", "Dead letter"), buttons: letterButtons },
};

// labels orders and names the fields. One that is not here is shown last, under the API's name.
const labels = {
  id: "ID", topic: "Topic", tag: "Tag", keys: "Keys", orderKey: "Order key", uniqueKey: "Unique key", flag: "Flag",
  attempts: "Attempts", due: "Due", expireAt: "Expires", bornTime: "Sent", storeTime: "Stored",
  queueId: "Queue", queueOffset: "Queue offset", commitLogOffset: "Log offset", reconsumeTimes: "Times consumed",
  bornHost: "Sender's host", storeHost: "Store's host", base64: "Not UTF-8, in base64",
};

const shownElsewhere = new Set(["body", "bodyBase64", "bodySize", "bodyCut", "bodyCompressed", "ref", "state", "lastError", "properties", "system"]);
const times = new Set(["due", "expireAt", "bornTime", "storeTime"]);

export function messageView({ path }) {
  const [section, owner, listName, ref] = path;
  const list = lists[listName];
  const listPath = list.isDefault ? [section, owner] : [section, owner, listName];
  const render = ({ message, now, canChange }) => [
    heading({
      trail: [[list.section, [section]], [owner, listPath]],
      title: "Message",
      beside: list.status?.(message),
      actions: canChange && list.buttons?.(owner, message, () => go(listPath)),
    }),
    message.lastError && notice("bad", "Last error:", message.lastError),
    message.bodyCompressed && notice("warn", "The body does not inflate.", "These are its compressed bytes."),
    h("div.message", {},
      bodyCard(message, apiURL(address([...path, "body"]))),
      h("div", {},
        card("Fields", null, fieldList(fieldsOf(message, now))),
        message.properties && card("Properties", null, fieldList(Object.entries(message.properties))),
        message.system && card("System properties", null, fieldList(Object.entries(message.system))))),
  ];
  return { title: `Message ${ref} of ${owner}`, requests: { message: address(path, { cut: shownBytes }) }, render };
}

function fieldsOf(message, now) {
  const names = Object.keys({ ...labels, ...message }).filter((name) => name in message && !shownElsewhere.has(name));
  return names.map((name) => [labels[name] ?? name, fieldValue(message, name, now)]);
}

function fieldValue(message, name, now) {
  const value = message[name];
  if (times.has(name)) {
    return [preciseTime(value), "\n", h("span.muted", {}, relativeTime(value, now))];
  }
  switch (name) {
    case "id":
      return h("code", {}, value);
    case "topic":
      return topicLink(value);
    case "keys":
      return value.map((key) => h("a", { href: link(["topics", message.topic], { key }) }, key));
    case "base64":
      return h("code", {}, JSON.stringify(value));
    default:
      return String(value);
  }
}

function fieldList(fields) {
  return h("dl.fields", {}, fields.map(([label, value]) => h("div", { key: label }, h("dt", {}, label), h("dd", {}, value))));
}

function bodyCard(message, download) {
  const { format, content } = readable(message);
  return card("Body",
    h("div.actions", {},
      h("span.muted", {}, `${format} · ${bytes(message.bodySize)}`),
      h("a.button", { href: download, download: true }, "Download")),
    h("pre.body", { class: format === "Binary" && "hex", tabindex: 0 }, content),
    message.bodyCut && h("footer", {}, `This is the first ${bytes(shownBytes)} of ${bytes(message.bodySize)}. Download the body to see all of it.`));
}

function readable({ body = "", bodyBase64, bodyCut }) {
  if (bodyBase64) {
    return { format: "Binary", content: hexDump(atob(bodyBase64)) };
  }
  if (isJSON(body, bodyCut)) {
    return { format: "JSON", content: indentJSON(body).map(({ kind, text }) => (kind === "mark" ? text : h("span", { class: kind }, text))) };
  }
  return { format: "Text", content: body };
}
