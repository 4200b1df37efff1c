// One message: what has become of it in each group, its body and every field.

import { abortButton } from "../actions/abort.js";
import { scheduledButtons } from "../actions/scheduled.js";
import { address, go, link } from "../lib/address.js";
import { apiURL } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, preciseTime } from "../lib/format.js";
import { bodyCard, shownBytes } from "../parts/body.js";
import { messageLink } from "../parts/columns.js";
import { badge, card, empty, heading, notice, relativeTime, topicLink } from "../parts/layout.js";
import { standingsTable } from "../parts/standings.js";

// labels orders and names the fields. One that is not here is shown last, under the API's name.
const labels = {
  id: "ID", topic: "Topic", tag: "Tag", keys: "Keys", orderKey: "Order key", uniqueKey: "Unique key", flag: "Flag",
  due: "Due", expireAt: "Expires", bornTime: "Sent", storeTime: "Stored",
  queueId: "Queue", queueOffset: "Queue offset", commitLogOffset: "Log offset", reconsumeTimes: "Times consumed",
  bornHost: "Sender's host", storeHost: "Store's host", base64: "Not UTF-8, in base64",
};

const shownElsewhere = new Set(["body", "bodyBase64", "bodySize", "bodyCut", "bodyCompressed", "ref", "state", "group", "attempts", "lastError", "properties", "system"]);
const times = new Set(["due", "expireAt", "bornTime", "storeTime"]);

export function messageView(route) {
  const [, topic] = route.path;
  const { id, at, after } = route.query;
  function render({ found, now, canChange }) {
    const { message, groups } = found;
    const isScheduled = message?.state === "scheduled";
    // Only a group remembers a message that has been cancelled.
    const leave = groups.count === 0 ? () => go(["topics", topic, "scheduled"]) : undefined;
    return [
      heading({
        trail: [["Topics", ["topics"]], [topic, ["topics", topic]]],
        title: "Message",
        beside: isScheduled && badge(null, "Scheduled"),
        actions: canChange && isScheduled && scheduledButtons(topic, message, leave),
      }),
      groupsCard(route, found, now, canChange),
      message ? details(route, message, now) : notice("warn", "The message itself is no longer kept.", ["Its ID was ", h("code", {}, found.id), "."]),
    ];
  }
  return { title: `Message ${id} of ${topic}`, requests: { found: address(route.path, { id, at, after, cut: shownBytes }) }, render };
}

// listedMessageView leads from a message's place in a list to its own view.
export function listedMessageView({ path }) {
  function render({ message }) {
    location.replace(messageLink(message));
    return heading({ title: "Message" });
  }
  return { title: "Message", requests: { message: address(path, { cut: 1 }) }, render };
}

function groupsCard({ path, query }, found, now, canChange) {
  const { items, next, count: all } = found.groups;
  if (all === 0) {
    return card("Groups", null, empty("No group reads this topic", "It keeps its messages until one does."));
  }
  return card("Groups", canChange && items.some((s) => !s.ended) && abortButton(path[1], found),
    standingsTable(items, now, canChange),
    next && h("footer", {}, `${count(items.length)} shown of ${count(all)}`, h("a.button", { href: link(path, { ...query, after: next }) }, "Next")));
}

function details(route, message, now) {
  const download = apiURL(address([...route.path, "body"], { id: route.query.id, at: route.query.at }));
  return [
    message.bodyCompressed && notice("warn", "The body does not inflate.", "These are its compressed bytes."),
    h("div.message", {},
      bodyCard(route, message, download),
      h("div", {},
        card("Fields", null, fieldList(fieldsOf(message, now))),
        message.properties && card("Properties", null, fieldList(Object.entries(message.properties))),
        message.system && card("System properties", null, fieldList(Object.entries(message.system))))),
  ];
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
