// One search for a key, an ID or a unique key, among stored, scheduled and dead messages.

import { link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { browsed, browseRequests } from "../parts/browse.js";
import { bodyColumn, errorColumn, idColumn, keysColumn, storedColumn, topicColumn, uniqueKeyColumn } from "../parts/columns.js";
import { badge, empty, heading, relativeTime } from "../parts/layout.js";
import { listCard, searchForm, timeForm } from "../parts/list.js";
import { table } from "../parts/table.js";

const label = "Key or ID";

// findForm searches all topics.
export const findForm = (query = {}) => searchForm({ path: ["search"], query }, { name: "key", label, keep: { from: query.from } });

export function searchView(route) {
  const { key } = route.query;
  function render(page) {
    const list = key ? browsed(route, page) : { items: [] };
    return [
      heading({ title: "Find a message" }),
      listCard({
        route,
        list,
        header: h("div.toolbar", {}, findForm(route.query), Boolean(key) && timeForm(route)),
        rows: hitsTable(list.items, page.now),
        none: key ? noHits(route) : empty("What happened to it?", "Give a message's key, ID or unique key. Every topic is searched, with its scheduled messages and dead letters."),
      }),
    ];
  }
  return { title: "Find a message", requests: key ? browseRequests(route, ["search"], { key }, "oldest") : {}, render };
}

// hitsTable leaves out the topic if all are of one that the view names.
export function hitsTable(hits, now, topic) {
  const where = { title: "Found", kind: "status", cell: (m) => place(m, now) };
  const columns = [idColumn, where, !topic && topicColumn, storedColumn, keysColumn, uniqueKeyColumn, errorColumn, bodyColumn];
  return table({ label: "Messages", columns, rows: hits, key: (m) => m.ref });
}

function place({ state, group, due }, now) {
  if (state === "scheduled") {
    return [badge(null, "Scheduled"), " ", relativeTime(due, now)];
  }
  if (group) {
    return [state === "dead" ? badge("bad", "Dead letter") : badge("warn", "Retry"), " ", h("a", { href: link(["groups", group, ...(state ? [state] : [])]) }, group)];
  }
  return badge(null, "Stored");
}

export function noHits({ query: { key, from } }) {
  return empty("No message matches", `None that is kept${from ? " from then on" : ""} has the key or ID "${key}". Give it whole, in the same case. Order keys are not searched.`);
}
