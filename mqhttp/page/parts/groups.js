// How groups and their backlogs are shown, wherever they appear.

import { link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { backlogOf } from "../lib/traffic.js";
import { concernBadge } from "./concerns.js";
import { badge, card, relativeTime } from "./layout.js";
import { countColumn, table } from "./table.js";

// groupStatus has a badge for each of a group's concerns.
export function groupStatus({ concerns }) {
  return h("span.badges", {}, concerns?.map(concernBadge) ?? badge("good", "Healthy"));
}

// groupLink leads to the list that explains the group's state.
export function groupLink({ name, attention }) {
  return h("a", { href: link(attention === "dead" ? ["groups", name, "dead"] : ["groups", name]), title: name }, name);
}

// oldestAge has no figure if nothing is due, as when all await their retries.
export const oldestAge = (work) => (work.oldestAge > 0 ? h("span.ticking", {}, duration(work.oldestAge / 1e6)) : "–");

// workColumns fit a group as well as one of its subscriptions.
export const workColumns = [
  countColumn("Backlog", backlogOf),
  { title: "Oldest", kind: "number", cell: (work) => h("span", { class: !work.oldestAge && "zero" }, oldestAge(work)) },
  countColumn("In flight", (work) => work.inFlight),
  countColumn("Retrying", (work) => work.retrying, "warn"),
];

export const consumersColumn = countColumn("Consumers", (work) => work.consumers);

export function groupsTable(groups) {
  return table({
    label: "Groups",
    rows: groups,
    key: (group) => group.name,
    columns: [
      { title: "Group", kind: "name", cell: groupLink },
      { title: "Status", kind: "status", cell: groupStatus },
      ...workColumns,
      countColumn("Acked", (group) => group.acked),
      countColumn("Failed", (group) => group.failed, "warn"),
      countColumn("Dead", (group) => group.dead, "bad"),
      consumersColumn,
    ],
  });
}

// endings names the fields of a group's `ended`.
const endings = {
  acked: "Acked",
  dead: "Failed for good",
  abandoned: "Abandoned",
  aborted: "Aborted",
  replaced: "Replaced",
  expired: "Expired",
  dropped: "Dropped",
  filtered: "Filtered out",
  skipped: "Skipped",
  damaged: "Damaged",
  discarded: "Dead letters discarded",
};

// endsCard says how a group's messages have ended, if any have.
export function endsCard({ ended, committed }) {
  const counts = Object.keys({ ...endings, ...ended }).map((reason) => [endings[reason] ?? reason, ended?.[reason]]);
  const shown = [...counts, ["Passed by a client's offset", committed]].filter(([, n]) => n > 0);
  return shown.length > 0 && card("How its messages ended", null,
    h("dl.ends", {}, shown.map(([label, n]) => h("div", { key: label }, h("dt", {}, label), h("dd", {}, count(n))))));
}

// states has a tone and a label for each state of a message in a group.
const states = {
  scheduled: [null, "Scheduled"],
  "in-flight": ["good", "In flight"],
  ready: [null, "Ready"],
  retrying: ["warn", "Retrying"],
  "behind-key": [null, "Behind its key"],
  acked: ["good", "Acked"],
  dead: ["bad", "Dead letter"],
  discarded: [null, "Discarded"],
  cancelled: [null, "Cancelled"],
  replaced: [null, "Replaced"],
  aborted: [null, "Aborted"],
  expired: ["warn", "Expired"],
  dropped: ["bad", "Dropped"],
  filtered: [null, "Filtered out"],
  skipped: [null, "Skipped"],
  ended: [null, "Ended"],
};

export const stateBadge = ({ state }) => badge(...(states[state] ?? [null, state]));

// nextOrSince says when a message is next delivered, or how long it has been in flight.
export function nextOrSince({ due, deliveredAt }, now) {
  return deliveredAt ? h("time.ticking", { datetime: deliveredAt }, `for ${duration(now - Date.parse(deliveredAt))}`) : due && relativeTime(due, now);
}
