// A line plot over time. The axes are placed in percent and the lines are
// stretched, so it fits any width without being measured.

import { h } from "../lib/dom.js";
import { clock, compact, utcOffset } from "../lib/format.js";
import { maxGap } from "../lib/traffic.js";

// The time axis takes the shortest of these spans, in milliseconds, that holds all points.
const spans = [60_000, 120_000, 300_000];

// The name of the zone takes this many percent of the narrowest time axis.
const zoneWidth = 28;

// pointer is where the pointer is: over which plot, and how far along it, from 0 to 1.
let pointer = null;

// plot draws points, each with a `time` and a number for each of the series.
// A series is {field, label}. The legend gives the latest values, or those under the pointer.
export function plot({ title, unit, series, points, redraw }) {
  const end = points.at(-1)?.time ?? Date.now();
  const span = spans.find((s) => s >= end - (points[0]?.time ?? end)) ?? spans.at(-1);
  const shown = points.filter((p) => p.time >= end - span);
  const ticks = valueTicks(Math.max(0, ...shown.flatMap((p) => series.map((s) => p[s.field]))));
  const x = (time) => 100 - (100 * (end - time)) / span;
  const y = (value) => 100 - (100 * value) / ticks.at(-1);
  const pointed = pointer?.title === title ? nearest(shown, end - span * (1 - pointer.along)) : undefined;
  const current = pointed ?? shown.at(-1);

  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    pointer = { title, along: (event.clientX - box.left) / box.width };
    redraw();
  }
  function onpointerleave() {
    pointer = null;
    redraw();
  }

  return h("figure.card.plot", { key: title },
    h("figcaption", {},
      h("h2", {}, title, " ", h("span.unit", {}, unit)),
      h("ul.legend", {},
        pointed && h("li.when", {}, clock(pointed.time)),
        series.map((s) => h("li", { key: s.field, class: `series-${s.field}` },
          s.label, " ", h("b", {}, current ? compact(current[s.field]) : "–"))))),
    h("svg.axes", { role: "img", "aria-label": `${title} in ${unit}, over the last ${span / 60_000} min`, onpointermove, onpointerleave },
      ticks.map((value) => h("g.value-tick", {},
        h("line", { x1: 0, x2: "100%", y1: `${y(value)}%`, y2: `${y(value)}%` }),
        h("text", { x: -8, y: `${y(value)}%` }, compact(value)))),
      h("text.zone", { x: -40, y: "100%", dy: 18 }, utcOffset(end)),
      timeTicks(end, span).filter(({ time }) => x(time) >= zoneWidth).map(({ time, isMinor }) =>
        h("text.time-tick", { class: isMinor && "minor", x: `${x(time)}%`, y: "100%", dy: 18 }, clock(time))),
      h("svg.lines", { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
        series.map((s) => curve(s.field, stretches(shown).map((run) => run.map((p) => [x(p.time), y(p[s.field])]))))),
      pointed && h("line.crosshair", { x1: `${x(pointed.time)}%`, x2: `${x(pointed.time)}%`, y1: 0, y2: "100%" }),
      current && series.map((s) => h("circle", { class: `series-${s.field}`, cx: `${x(current.time)}%`, cy: `${y(current[s.field])}%`, r: 3 })),
      shown.length < 2 && h("text.waiting", { x: "50%", y: "40%" }, "Measuring…")));
}

// curve draws runs of [x, y] as lines, each with the area beneath it.
function curve(field, runs) {
  const line = (run) => "M" + run.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L");
  return h("g", { class: `series-${field}` },
    h("path.area", { d: runs.map((run) => `${line(run)}V100H${run[0][0].toFixed(2)}Z`).join("") }),
    h("path.line", { d: runs.map(line).join("") }));
}

// stretches splits points where the page was not watching.
function stretches(points) {
  const runs = [];
  points.forEach((point, i) => {
    if (i === 0 || point.time - points[i - 1].time > maxGap) {
      runs.push([]);
    }
    runs.at(-1).push(point);
  });
  return runs;
}

// valueTicks returns round whole numbers from zero to max or just above it.
function valueTicks(max) {
  const least = Math.max(max / 4, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((n) => n * power).find((n) => n >= least);
  return Array.from({ length: Math.max(Math.ceil(max / step), 2) + 1 }, (_, i) => i * step);
}

// timeTicks returns round times within the span. A phone has no room for the minor ones.
function timeTicks(end, span) {
  const step = span > 120_000 ? 60_000 : span / 4;
  const last = Math.floor(end / step);
  return Array.from({ length: span / step }, (_, i) => ({ time: (last - i) * step, isMinor: (last - i) % 2 === 1 }));
}

function nearest(points, time) {
  return points.toSorted((a, b) => Math.abs(a.time - time) - Math.abs(b.time - time))[0];
}
