// The controls with which a time is entered, in the browser's zone.
//
// The seconds have a box of their own, since a datetime-local input that shows them insists
// on them. A time that the clocks repeat gets a choice of its two offsets.

import { h } from "../lib/dom.js";
import { localISO, timeZone, utcOffset } from "../lib/format.js";
import { instantsOf } from "../lib/zone.js";

// valuesOf returns what the controls hold for a time, or for none. The turn is the place among its instants.
function valuesOf(time) {
  const local = (time && localISO(time)) || "";
  const turn = local ? instantsOf(local).findLastIndex((instant) => instant <= new Date(time)) : 0;
  return { time: local.slice(0, 16), seconds: local.slice(17), turn: String(Math.max(turn, 0)) };
}

const turnLabel = (instant, turn) => `${turn === 0 ? "Earlier" : "Later"}, ${utcOffset(instant)}`;

// timeControls start at `initial`, if that is given. timeOf reads them.
export function timeControls({ label, initial, optional }) {
  const { time, seconds, turn } = valuesOf(initial);
  const instants = instantsOf(time);
  const isRepeated = instants.length > 1;
  const option = (i) => h("option", { value: i, selected: turn === String(i), label: isRepeated && turnLabel(instants[i], i) });
  return h("fieldset.when", { key: initial, name: "when" },
    h("input", {
      type: "datetime-local", name: "time", "aria-label": label, value: time,
      step: "any", max: "9999-12-31T23:59", required: !optional, oninput: followTime, onchange: followTime,
    }),
    h("input", {
      name: "seconds", "aria-label": "Seconds", title: "Seconds from 0 to 59, if you need them", value: seconds,
      placeholder: "00", inputmode: "numeric", pattern: "[0-5]?[0-9]", oninput: noteTyped, onchange: noteTyped,
    }),
    h("small.muted", {}, `s, ${timeZone}`),
    h("select", { name: "turn", "aria-label": "This time comes twice", hidden: !isRepeated }, option(0), option(1)));
}

// timeField is timeControls under their label.
export function timeField(controls) {
  return h("div.field", { key: controls.label }, h("span", {}, controls.label), timeControls(controls));
}

// typedSeconds has the boxes that no longer hold the seconds of an initial time.
const typedSeconds = new WeakSet();

const noteTyped = ({ target }) => typedSeconds.add(target);

function followTime({ target }) {
  const { seconds, turn } = target.closest("fieldset").elements;
  if (!typedSeconds.has(seconds)) {
    seconds.value = "";
  }
  const instants = instantsOf(target.value);
  target.setCustomValidity(target.value && instants.length === 0 ? `The clocks skip this time in ${timeZone}.` : "");
  turn.hidden = instants.length < 2;
  instants.forEach((instant, i) => turn.options[i].setAttribute("label", turnLabel(instant, i)));
}

// timeOf returns the time in a form's values as the API takes it, or null if there is none.
// Controls that are as they started give `initial` itself, to the millisecond.
export function timeOf(values, initial) {
  if (!values.time) {
    return null;
  }
  if (Object.entries(valuesOf(initial)).every(([name, value]) => values[name] === value)) {
    return new Date(initial).toISOString();
  }
  const instants = instantsOf(values.time);
  return new Date((instants[values.turn] ?? instants[0]) + values.seconds * 1000).toISOString();
}
