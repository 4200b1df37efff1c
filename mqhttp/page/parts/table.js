import { h } from "../lib/dom.js";
import { moveByRow } from "../lib/focus.js";
import { count } from "../lib/format.js";

// table lays out rows. A column is {title, kind, cell}: the kind is its classes
// in table.css, and cell gives what it shows of a row. A column that is false is
// left out, and so is an `optional` one in which no row has anything.
export function table({ label, columns, rows, key }) {
  const shown = columns.filter((column) => column && (!column.optional || rows.some(column.cell)));
  return h("div.rows", {},
    h("table", { "aria-label": label },
      h("thead", {},
        h("tr", {}, shown.map(({ title, kind }) =>
          h("th", { key: title, scope: "col", class: kind?.split(" ")[0] },
            kind === "pick" || kind === "buttons" ? h("span.unseen", {}, title) : title)))),
      h("tbody", { onkeydown: moveByRow }, rows.map((row) =>
        h("tr", { key: key(row) }, shown.map(({ title, kind, cell }) =>
          h("td", { key: title, class: kind, "data-label": title }, cell(row))))))));
}

// countColumn shows a number of each row. A zero is faint, and any other number has the tone.
export function countColumn(title, value, tone) {
  function cell(row) {
    const n = value(row) ?? 0;
    return h("span", { class: n === 0 ? "zero" : tone && `toned ${tone}` }, count(n));
  }
  return { title, kind: "number", cell };
}
