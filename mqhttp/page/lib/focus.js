// The keyboard's place on the page: it outlasts the control that had it, and moves through a list by rows.

const controls = "a[href], button, input, select";

const nameOf = (control) => control.ariaLabel ?? control.textContent;

// last is the control outside any dialog that had the focus most recently, with its place in a list.
let last = null;

addEventListener("focusin", ({ target }) => {
  if (target.closest?.("#app")) {
    last = { control: target, row: target.closest("tbody tr")?.sectionRowIndex, inList: target.closest(".list") !== null };
  }
});

// A press on something that takes no focus gives it up on purpose.
addEventListener("pointerdown", ({ target }) => {
  if (target.closest("#app") && !target.closest(controls)) {
    last = null;
  }
});

// keepFocus follows a change of the page. If that has removed the control with
// the focus, the focus goes to its like, as in the row that has taken its place.
export function keepFocus() {
  if (!last || last.control.isConnected || document.activeElement !== document.body) {
    return;
  }
  const rows = [...document.querySelectorAll(".list tbody tr")];
  const row = rows[Math.min(last.row, rows.length - 1)];
  const like = [...(row ?? document).querySelectorAll(controls)].find((control) => nameOf(control) === nameOf(last.control));
  const nearby = row?.querySelector(controls) ?? (last.inList ? document.querySelector(".tabs [aria-current]") : null);
  (like ?? nearby ?? document.querySelector("h1"))?.focus({ preventScroll: true });
}

// moveByRow is for the keydown of a table's body. The arrows, Home and End go to the same control of another row.
export function moveByRow(event) {
  const row = event.target.closest("tr");
  const { firstElementChild, lastElementChild } = row.parentElement;
  const to = { ArrowUp: row.previousElementSibling, ArrowDown: row.nextElementSibling, Home: firstElementChild, End: lastElementChild }[event.key];
  if (!to || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) {
    return;
  }
  const cell = event.target.closest("td");
  const place = [...cell.querySelectorAll(controls)].indexOf(event.target);
  event.preventDefault();
  (to.cells[cell.cellIndex].querySelectorAll(controls)[place] ?? to.querySelector(controls))?.focus();
}
