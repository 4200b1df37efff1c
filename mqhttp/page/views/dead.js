// What a group has given up on.

import { letterButtons, matchButtons, selectionButtons, selectionOf } from "../actions/dead.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { bodyColumn, buttonsColumn, errorColumn, idColumn, topicColumn } from "../parts/columns.js";
import { allKeysColumn, errorList, errorsRequest, filterForm, filterOf, firstPage, isFiltered, noMatch } from "../parts/filter.js";
import { button, empty, relativeTime } from "../parts/layout.js";
import { messagesRequest, segments } from "../parts/list.js";
import { table } from "../parts/table.js";
import { attemptsColumn, groupView } from "./group.js";

export function deadView(route) {
  const { order = "newest" } = route.query;
  const filter = filterOf(route);
  const requests = { list: messagesRequest(route, route.path, { ...filter, order }), errors: errorsRequest(route.path, filter) };
  return groupView(route, requests, ({ group, list, errors, now, canChange, redraw }) => {
    const selection = { selected: selectionOf(group.name), redraw };
    const refs = list.items.map((m) => m.ref);
    return {
      total: errors?.count,
      toolbar: (refs.length > 0 || isFiltered(filter)) && [
        h("div.toolbar", { key: "filter" },
          segments(route.path,
            ["Newest", firstPage(route, { order: null }), order === "newest"],
            ["Oldest", firstPage(route, { order: "oldest" }), order === "oldest"]),
          filterForm(route)),
        errorList(route, errors, (only) => canChange && matchButtons("these", group.name, only)),
        canChange && refs.length > 0 && bulkBar(group.name, filter, refs, selection),
      ],
      rows: table({
        label: "Dead letters",
        rows: list.items,
        key: (m) => m.ref,
        columns: [
          canChange && { title: "Selected", kind: "pick", cell: (m) => checkbox(`Select ${m.id}`, [m.ref], selection) },
          idColumn,
          { title: "Given up", cell: (m) => relativeTime(m.storeTime, now) },
          topicColumn,
          allKeysColumn,
          attemptsColumn,
          errorColumn,
          bodyColumn,
          buttonsColumn(canChange, (m) => letterButtons(group.name, m)),
        ],
      }),
      none: isFiltered(filter)
        ? noMatch(route)
        : empty("No dead letters", "A message that runs out of attempts shows here, to be redriven or discarded."),
    };
  });
}

// bulkBar acts on the selection, and then stays in view, or else on all that match.
function bulkBar(group, filter, refs, selection) {
  const { selected, redraw } = selection;
  const choice = (text) => h("label.choice", {}, checkbox("Select page", refs, selection), text);
  if (selected.size === 0) {
    return h("div.toolbar.bulk", { key: "bulk" },
      choice("Select page"),
      h("div.actions", {}, matchButtons(isFiltered(filter) ? "all that match" : "all", group, filter)));
  }
  function clear() {
    selected.clear();
    redraw();
  }
  const elsewhere = selected.size - refs.filter((ref) => selected.has(ref)).length;
  return h("div.toolbar.bulk.pinned", { key: "bulk" },
    choice([`${count(selected.size)} selected`, elsewhere > 0 && `, ${count(elsewhere)} elsewhere`]),
    button("Clear", clear, "quiet"),
    h("span.hint", {}, "Press Enter for the actions"),
    h("div.actions", {}, selectionButtons(group, elsewhere)));
}

function checkbox(label, refs, { selected, redraw }) {
  const ticked = refs.filter((ref) => selected.has(ref)).length;
  const checked = ticked === refs.length;
  function onchange({ target }) {
    refs.forEach((ref) => (target.checked ? selected.add(ref) : selected.delete(ref)));
    redraw();
  }
  return h("input", { type: "checkbox", "aria-label": label, checked, indeterminate: ticked > 0 && !checked, onchange, onkeydown: enterToActions });
}

function enterToActions(event) {
  if (event.key === "Enter") {
    event.preventDefault();
    document.querySelector(".pinned .actions button")?.focus({ preventScroll: true });
  }
}
