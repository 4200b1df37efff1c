// What surrounds each of a group's lists, and the list of its topics.

import { groupButtons } from "../actions/group.js";
import { address } from "../lib/address.js";
import { count, plural } from "../lib/format.js";
import { backlogOf } from "../lib/traffic.js";
import { consumersColumn, groupStatus, oldestAge, workColumns } from "../parts/groups.js";
import { empty, heading, notice, tabs, tiles, topicLink } from "../parts/layout.js";
import { listCard, subscriptionsRequest } from "../parts/list.js";
import { countColumn, table } from "../parts/table.js";

export const attemptsColumn = countColumn("Attempts", (m) => m.attempts);

export function subscriptionsView(route) {
  const columns = [
    { title: "Topic", kind: "name", cell: (s) => topicLink(s.topic) },
    ...workColumns,
    countColumn("Expired", (s) => s.expired, "warn"),
    countColumn("Dropped", (s) => s.dropped, "warn"),
    consumersColumn,
  ];
  return groupView(route, { list: subscriptionsRequest(route) }, ({ list }) => ({
    rows: table({ label: "Topics", columns, rows: list.items, key: (s) => s.topic }),
    none: empty("The group reads no topic", "It will once your program calls NewConsumer for it."),
  }));
}

// groupView surrounds one of a group's lists. Its listParts gives the toolbar, the rows, their total and the empty state.
export function groupView(route, requests, listParts) {
  const [, name, tab] = route.path;
  function render(page) {
    const { group, list, canChange } = page;
    const { toolbar, rows, total, none } = listParts(page);
    const lists = tabs(
      { name: "Pending", path: ["groups", name], current: !tab },
      { name: "Dead letters", path: ["groups", name, "dead"], total: group.dead, current: tab === "dead" },
      { name: "Topics", path: ["groups", name, "topics"], total: group.topics, current: tab === "topics" });
    return [
      heading({ trail: [["Groups", ["groups"]]], title: name, beside: groupStatus(group), actions: canChange && group.topics > 0 && groupButtons(group) }),
      group.topics === 0 && notice("warn", "This group has been deleted, or reads no topic.", "Its dead letters stay until you redrive or discard them."),
      standstill(group),
      figures(group),
      listCard({ route, list, header: [lists, toolbar], rows, total, none }),
    ];
  }
  return { title: `Group ${name}`, requests: { group: address(["groups", name]), ...requests }, render };
}

// standstill says why nothing is delivered, if that is so.
function standstill(group) {
  if (group.paused) {
    return notice("warn", "This group is paused.", "It gets no messages until it is resumed, even after a restart.");
  }
  if (group.unattended > 0 && group.consumers > 0) {
    return notice("warn", `No consumer is running for ${plural(group.unattended, "topic")}.`, "The tab Topics shows where work waits. Start a consumer there.");
  }
  return group.unattended > 0 &&
    notice("warn", "No consumer is running.", "Start one, or run mqctl group delete if the group is no longer needed. Until then its backlog is kept.");
}

function figures(group) {
  return tiles(
    ["Backlog", count(backlogOf(group))],
    ["Oldest", oldestAge(group)],
    ["In flight", count(group.inFlight)],
    ["Retrying", count(group.retrying), group.retrying > 0 && "warn"],
    ["Dead letters", count(group.dead), group.dead > 0 && "bad"],
    ["Finished", count(group.finished)]);
}
