// The overview: is the queue healthy, and if not, where to look.

import { sendButton } from "../actions/send.js";
import { link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { backlogOf } from "../lib/traffic.js";
import { concernList } from "../parts/concerns.js";
import { groupsTable } from "../parts/groups.js";
import { badge, card, empty, heading, tiles } from "../parts/layout.js";
import { plot } from "../parts/plot.js";
import { roomCard } from "../parts/room.js";
import { findForm } from "./search.js";

const rateSeries = [{ field: "in", label: "In" }, { field: "acked", label: "Acked" }, { field: "failed", label: "Failed" }];
// RocketMQ's clients tell only how far they have got.
const committedSeries = { field: "committed", label: "By offset" };
const levelSeries = [{ field: "backlog", label: "Unfinished" }, { field: "retrying", label: "Retrying" }];

export const overviewView = () => ({ title: "Overview", render });

function render({ overview, traffic, now, canChange, redraw }) {
  const { totals, groups, concerns, moreConcerns } = overview;
  const rates = totals.committed > 0 ? [...rateSeries, committedSeries] : rateSeries;
  return [
    heading({ title: overview.name, beside: health(overview), actions: totals.topics > 0 && findForm() }),
    // Every view says above itself that the store has failed.
    concernList(concerns.filter(({ kind }) => kind !== "failed"), now,
      moreConcerns > 0 && h("a", { href: link(["groups"]) }, `${plural(moreConcerns, "more concern")}: see the groups`)),
    tiles(
      ["Backlog", count(backlogOf(totals))],
      ["In flight", count(totals.inFlight)],
      ["Retrying", count(totals.retrying), totals.retrying > 0 && "warn"],
      ["Dead letters", count(totals.dead), totals.dead > 0 && "bad"],
      ["Scheduled", count(totals.delayed)],
      ["Messages", count(totals.messages)]),
    h("div.plots", {},
      plot({ title: "Throughput", unit: "messages/s", series: rates, points: traffic.rates, redraw }),
      plot({ title: "Backlog", unit: "messages", series: levelSeries, points: traffic.levels, redraw })),
    card("Groups", totals.groups > groups.length && h("a", { href: link(["groups"]) }, `All ${plural(totals.groups, "group")}`),
      groups.length > 0 ? groupsTable(groups) : noGroups(totals, canChange)),
    roomCard(overview),
  ];
}

function health({ error, concerns }) {
  if (error) {
    return badge("bad", "Cannot write");
  }
  if (concerns.length === 0) {
    return badge("good", "Healthy");
  }
  return concerns[0].urgent ? badge("bad", "Needs attention now") : badge("warn", "Needs attention");
}

function noGroups(totals, canChange) {
  if (totals.topics > 0) {
    return empty("No groups yet", "Nothing consumes these messages. A group appears when your program calls NewConsumer.",
      h("a.button", { href: link(["topics"]) }, "Browse the topics"));
  }
  return empty("The queue is empty", "Send a message to create a topic, and call NewConsumer to create a group.", canChange && sendButton());
}
