// What has become of one message in each group.

import { letterButtons } from "../actions/dead.js";
import { pendingButtons } from "../actions/pending.js";
import { preview } from "../lib/body.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { buttonsColumn } from "./columns.js";
import { groupLink, nextOrSince, stateBadge } from "./groups.js";
import { table } from "./table.js";

// standingsTable has a line for each group, with what can be done there.
export function standingsTable(standings, now, canChange) {
  function buttons(s) {
    return s.ref && (s.state === "dead" ? letterButtons : pendingButtons)(s.group, s);
  }
  return table({
    label: "Groups",
    rows: standings,
    key: (s) => s.group,
    columns: [
      { title: "Group", kind: "name", cell: (s) => groupLink({ name: s.group, attention: s.state }) },
      { title: "State", kind: "status", cell: stateBadge },
      { title: "Attempts", kind: "number", optional: true, cell: (s) => s.attempts },
      { title: "When", optional: true, cell: (s) => nextOrSince(s, now) },
      { title: "Last error", kind: "whole error", optional: true, cell: (s) => s.lastError },
      { title: "Saved", kind: "whole mono", optional: true, cell: saved },
      standings.some((s) => s.ref) && buttonsColumn(canChange, buttons),
    ],
  });
}

function saved({ saved: body, savedBase64: bodyBase64, savedSize }) {
  return savedSize && h("div.saved", {}, preview({ body, bodyBase64 }), savedSize > (bodyBase64 ? 200 : 2048) && h("span.muted", {}, ` … ${bytes(savedSize)} in all`));
}
