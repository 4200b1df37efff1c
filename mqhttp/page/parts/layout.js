// The small parts that views are made of. A tone is "good", "warn" or "bad".

import { link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { compact, dateTime, relative } from "../lib/format.js";

// heading opens a view. The trail has a [name, path] for each view above it.
export function heading({ trail = [], title, beside, actions }) {
  return h("div.heading", {},
    h("div", {},
      h("p.trail", {}, trail.map(([name, path]) => h("a", { href: link(path) }, name))),
      h("div.title", {}, h("h1", { tabindex: -1 }, title), beside)),
    h("div.actions", {}, actions));
}

export function card(title, aside, ...content) {
  return h("section.card", { key: title }, h("header", {}, h("h2", {}, title), aside), content);
}

// tiles shows a view's main figures, each a [label, value, tone].
export function tiles(...figures) {
  return h("dl.tiles.card", {}, figures.filter(Boolean).map(([label, value, tone]) =>
    h("div", { key: label, class: tone }, h("dt", {}, label), h("dd", {}, value))));
}

export function badge(tone, text) {
  return h("span.badge.dot", { class: tone }, text);
}

export function notice(tone, lead, detail) {
  return h("p.notice", { class: tone, role: tone === "bad" && "alert" }, h("b", {}, lead), " ", h("span.detail", {}, detail));
}

// empty says why there is nothing to show, and what to do.
export function empty(title, advice, action) {
  return h("div.empty", {}, h("h2", {}, title), h("p", {}, advice), action);
}

// button is keyed by its label, so that a press never lands on another action
// that a refresh has put in its place.
export function button(label, onclick, kind) {
  return h("button", { key: label, type: "button", class: kind, onclick }, label);
}

// tabs links to the lists of a view, each a {name, path, total, current}.
export function tabs(...lists) {
  return h("nav.tabs", { "aria-label": "Lists" }, lists.map(({ name, path, total, current }) =>
    h("a", { href: link(path), "aria-current": current && "page" }, name, total > 0 && h("span.badge", {}, compact(total)))));
}

export function relativeTime(time, now) {
  return h("time.ticking", { datetime: time, title: dateTime(time) }, relative(time, now));
}

export const topicLink = (name) => h("a", { href: link(["topics", name]), title: name }, name);
