// What a group has begun and not finished.

import { pendingButtons, retryAllButton } from "../actions/pending.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { bodyColumn, buttonsColumn, errorColumn, idColumn, topicColumn } from "../parts/columns.js";
import { allKeysColumn, errorList, errorsRequest, filterForm, filterOf, firstPage, isFiltered, noError, noMatch } from "../parts/filter.js";
import { nextOrSince, stateBadge } from "../parts/groups.js";
import { empty } from "../parts/layout.js";
import { messagesRequest, segments } from "../parts/list.js";
import { table } from "../parts/table.js";
import { attemptsColumn, groupView } from "./group.js";

const states = [["All", undefined], ["Retrying", "retrying"], ["In flight", "in-flight"], ["Ready", "ready"], ["Behind key", "behind-key"]];

export function pendingView(route) {
  const path = [...route.path, "pending"];
  const filter = filterOf(route);
  const { state } = route.query;
  const isNarrowed = isFiltered(filter) || Boolean(state);
  const requests = { list: messagesRequest(route, path, { ...filter, state }), errors: errorsRequest(path, { ...filter, state }) };
  return groupView(route, requests, ({ group, list, errors, now, canChange }) => {
    const canRetry = canChange && group.retrying > 0 && (!state || state === "retrying");
    return {
      total: errors?.count,
      toolbar: (list.items.length > 0 || isNarrowed) && [
        h("div.toolbar", { key: "filter" },
          segments(route.path, ...states.map(([name, value]) => [name, firstPage(route, { state: value }), value === state])),
          filterForm(route)),
        errorList(route, errors, (only) => canRetry && only.pattern !== noError && retryAllButton("Retry these", group.name, only)),
        canRetry && list.items.length > 0 && h("div.toolbar", { key: "bulk" },
          retryAllButton(isFiltered(filter) ? "Retry all that match" : "Retry all", group.name, filter)),
      ],
      rows: table({
        label: "Pending messages",
        rows: list.items,
        key: (m) => m.ref,
        columns: [
          idColumn,
          { title: "State", kind: "status", cell: stateBadge },
          topicColumn,
          allKeysColumn,
          attemptsColumn,
          { title: "When", cell: (m) => nextOrSince(m, now) },
          errorColumn,
          bodyColumn,
          buttonsColumn(canChange, (m) => pendingButtons(group.name, m)),
        ],
      }),
      none: isNarrowed ? noMatch(route, notBegun(group)) : nothingPending(group),
    };
  });
}

// notBegun tells of the part of the backlog that the list leaves out.
const notBegun = ({ ready }) => ready > 0 && `The group has yet to begin ${plural(ready, "message")}. Browse its topics to see what waits.`;

function nothingPending(group) {
  return empty("Nothing is pending", notBegun(group) || "A message shows here while it is in flight, awaits a retry or is behind its order key.");
}
