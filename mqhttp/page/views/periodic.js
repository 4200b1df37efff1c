// The messages that the application sends on a schedule.

import { address } from "../lib/address.js";
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime, plural, relative } from "../lib/format.js";
import { buttonsColumn } from "../parts/columns.js";
import { ask } from "../parts/dialog.js";
import { badge, button, empty, heading } from "../parts/layout.js";
import { listCard, pageSize, searchForm } from "../parts/list.js";
import { table } from "../parts/table.js";

// A tick that is this many milliseconds late is not merely being sent.
const lateness = 5000;

export function periodicView(route) {
  const { contains, after } = route.query;
  const render = ({ list, now, canChange }) => [
    heading({ title: "Periodic messages" }),
    listCard({
      route,
      list,
      header: h("div.toolbar", {},
        h("span.muted", {}, plural(list.count, "periodic message")),
        searchForm(route, { name: "contains", label: "Part of a name" })),
      rows: table({
        label: "Periodic messages",
        rows: list.items,
        key: ({ name }) => name,
        columns: [
          { title: "Name", kind: "name", cell: ({ name }) => h("b", { title: name }, name) },
          { title: "Status", kind: "status", cell: (periodic) => status(periodic, now) },
          { title: "Last tick", kind: "moment", cell: ({ last }) => tick(last, now) },
          { title: "Next tick", kind: "moment", cell: ({ next }) => tick(next, now) },
          buttonsColumn(canChange, ({ name, running }) => running && button("Send now", () => askToSendNow(name))),
        ],
      }),
      none: contains
        ? empty("No periodic message matches", `No name contains "${contains}". Try a shorter part of it.`)
        : empty("No periodic messages", "One appears when your program calls SendEvery."),
    }),
  ];
  return { title: "Periodic messages", requests: { list: address(["periodic"], { contains, after, limit: pageSize }) }, render };
}

function status({ next, running }, now) {
  if (!next && !running) {
    return badge(null, "Ended");
  }
  if (!running) {
    return badge("warn", "Not running");
  }
  return Date.parse(next) < now - lateness ? badge("bad", "Overdue") : badge("good", "Running");
}

function tick(time, now) {
  return time ? [h("time", { datetime: time }, dateTime(time)), " ", h("span.ticking.muted", {}, relative(time, now))] : h("span.zero", {}, "None");
}

function askToSendNow(name) {
  ask({
    title: `Send ${name} now?`,
    content: h("p", {}, "This sends one more message. The schedule stays as it is."),
    confirm: "Send now",
    async submit() {
      const { id, duplicate } = await post(["periodic", name, "send"]);
      return duplicate ? `Nothing was sent: it would repeat ${id}.` : `Sent ${id}.`;
    },
  });
}
