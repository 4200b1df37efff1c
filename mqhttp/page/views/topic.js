// A topic, with its messages, those scheduled for it, or its groups.

import { scheduledButtons } from "../actions/scheduled.js";
import { sendButton } from "../actions/send.js";
import { address } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { bytes, count, dateTime, duration } from "../lib/format.js";
import { browsed, browseRequests } from "../parts/browse.js";
import { bodyColumn, buttonsColumn, idColumn, keysColumn, storedColumn, tagColumn, uniqueKeyColumn } from "../parts/columns.js";
import { concernList } from "../parts/concerns.js";
import { consumersColumn, groupLink, workColumns } from "../parts/groups.js";
import { empty, heading, relativeTime, tabs, tiles } from "../parts/layout.js";
import { listCard, messagesRequest, searchForm, segments, subscriptionsRequest, timeForm } from "../parts/list.js";
import { table } from "../parts/table.js";
import { hitsTable, noHits } from "./search.js";

// The topics of a group's dead letters and retries take no sends.
const reservedTopic = /^%(DLQ|RETRY)%/;

export function messagesView(route) {
  const [, name] = route.path;
  const { key, from, order = key ? "oldest" : "newest" } = route.query;
  const isPlain = !key && !from;
  const columns = [idColumn, storedColumn, tagColumn, keysColumn, bodyColumn, { title: "Size", kind: "number", cell: (m) => bytes(m.bodySize) }];
  const requests = key ? browseRequests(route, ["search"], { topic: name, key }, order) : browseRequests(route, [...route.path, "messages"], {}, order);
  return topicView(route, requests, (page) => {
    const list = browsed(route, page);
    return {
      list,
      toolbar: h("div.toolbar", {},
        segments(route.path, ["Newest", {}, isPlain && order === "newest"], ["Oldest", { order: "oldest" }, isPlain && order === "oldest"]),
        timeForm(route),
        searchForm(route, { name: "key", label: "Key or ID", keep: { from, order: from && order } })),
      rows: key ? hitsTable(list.items, page.now, name) : table({ label: "Messages", columns, rows: list.items, key: (m) => m.ref }),
      none: key ? noHits(route) : noMessages(from),
    };
  });
}

function noMessages(from) {
  if (from) {
    return empty("No messages from then on", "Go to the previous page, or choose an earlier time.");
  }
  return empty("No messages", "Send one, and it appears here. Consumed messages stay until their retention ends.");
}

export function scheduledView(route) {
  return topicView(route, { list: messagesRequest(route, route.path) }, ({ topic, list, now, canChange }) => ({
    rows: table({
      label: "Scheduled messages",
      rows: list.items,
      key: (m) => m.id,
      columns: [
        idColumn,
        { title: "Due", kind: "moment", cell: (m) => [dateTime(m.due), " ", h("span.muted", {}, relativeTime(m.due, now))] },
        tagColumn,
        keysColumn,
        uniqueKeyColumn,
        bodyColumn,
        buttonsColumn(canChange, (m) => scheduledButtons(topic.name, m)),
      ],
    }),
    none: empty("Nothing is scheduled", "Send a message with a delay or a time, and it waits here until it is due."),
  }));
}

export function subscribersView(route) {
  const columns = [{ title: "Group", kind: "name", cell: (s) => groupLink({ name: s.group }) }, ...workColumns, consumersColumn];
  return topicView(route, { list: subscriptionsRequest(route) }, ({ list }) => ({
    rows: table({ label: "Groups", columns, rows: list.items, key: (s) => s.group }),
    none: empty("No group reads this topic", "It keeps every message until one does. A group appears when your program calls NewConsumer."),
  }));
}

// topicView surrounds one of a topic's lists. Its listParts gives the toolbar, the rows, the empty state, and the list if that is not as it came.
function topicView(route, requests, listParts) {
  const [, name, tab] = route.path;
  function render(page) {
    const { overview, topic, now, canChange } = page;
    const { list = page.list, toolbar, rows, none } = listParts(page);
    const lists = tabs(
      { name: "Messages", path: ["topics", name], total: topic.messages, current: !tab },
      { name: "Scheduled", path: ["topics", name, "scheduled"], total: topic.delayed, current: tab === "scheduled" },
      { name: "Groups", path: ["topics", name, "groups"], total: topic.groups, current: tab === "groups" });
    return [
      heading({ trail: [["Topics", ["topics"]]], title: name, actions: canChange && !reservedTopic.test(name) && sendButton(name) }),
      concernList(overview.concerns.filter((concern) => concern.topic === name && !concern.group), now),
      figures(topic),
      listCard({ route, list, header: [lists, toolbar], rows, none }),
    ];
  }
  return { title: `Topic ${name}`, requests: { topic: address(["topics", name]), ...requests }, render };
}

function figures(topic) {
  return tiles(
    ["Kept", count(topic.messages)],
    ["Scheduled", count(topic.delayed)],
    ["Ever sent", count(topic.total)],
    ["Dropped", count(topic.dropped), topic.dropped > 0 && "warn"],
    ["Queues", count(topic.queues)],
    ["Max age", topic.maxAge > 0 ? duration(topic.maxAge / 1e6) : "None"]);
}
