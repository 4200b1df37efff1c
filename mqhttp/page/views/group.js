// What surrounds each of a group's lists, and the list of its topics.

import { groupButtons } from "../actions/group.js";
import { address } from "../lib/address.js";
import { count } from "../lib/format.js";
import { backlogOf } from "../lib/traffic.js";
import { concernList } from "../parts/concerns.js";
import { consumersColumn, endsCard, groupStatus, oldestAge, workColumns } from "../parts/groups.js";
import { empty, heading, notice, tabs, tiles, topicLink } from "../parts/layout.js";
import { listCard, subscriptionsRequest } from "../parts/list.js";
import { countColumn, table } from "../parts/table.js";

export const attemptsColumn = countColumn("Attempts", (m) => m.attempts);

export function subscriptionsView(route) {
  const columns = [
    { title: "Topic", kind: "name", cell: (s) => topicLink(s.topic) },
    ...workColumns,
    countColumn("Acked", (s) => s.ended?.acked),
    countColumn("Failed", (s) => s.failed, "warn"),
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
    const { group, list, now, canChange } = page;
    const { toolbar, rows, total, none } = listParts(page);
    const lists = tabs(
      { name: "Pending", path: ["groups", name], current: !tab },
      { name: "Dead letters", path: ["groups", name, "dead"], total: group.dead, current: tab === "dead" },
      { name: "Topics", path: ["groups", name, "topics"], total: group.topics, current: tab === "topics" });
    return [
      heading({ trail: [["Groups", ["groups"]]], title: name, beside: groupStatus(group), actions: canChange && group.topics > 0 && groupButtons(group) }),
      group.topics === 0 && notice("warn", "This group has been deleted, or reads no topic.", "Its dead letters stay until you redrive or discard them."),
      concernList(group.concerns, now),
      figures(group),
      listCard({ route, list, header: [lists, toolbar], rows, total, none }),
      endsCard(group),
    ];
  }
  return { title: `Group ${name}`, requests: { group: address(["groups", name]), ...requests }, render };
}

function figures(group) {
  return tiles(
    ["Backlog", count(backlogOf(group))],
    ["Oldest", oldestAge(group)],
    ["In flight", count(group.inFlight)],
    ["Retrying", count(group.retrying), group.retrying > 0 && "warn"],
    ["Dead letters", count(group.dead), group.dead > 0 && "bad"],
    ["Acked", count(group.acked)],
    ["Failed attempts", count(group.failed)]);
}
