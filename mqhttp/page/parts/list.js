// One page of a list, and the controls that choose it. All that they choose goes into the URL.

import { address, go, link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { empty, notice } from "./layout.js";
import { timeControls, timeOf } from "./time.js";

export const pageSize = 50;

// previewBytes is how much of each body a list asks for.
export const previewBytes = 200;

// messagesRequest is the address of the page of a list of messages that a route shows.
export function messagesRequest(route, path, query) {
  return address(path, { ...query, after: route.query.after, limit: pageSize, cut: previewBytes });
}

// subscriptionsRequest is the address of the page of a topic's groups, or a group's topics, that a route shows.
export function subscriptionsRequest({ path, query }) {
  return address(path, { after: query.after, limit: pageSize });
}

// Most lists go only forwards. This has the page before each that was reached that way.
const previousPages = new Map();

// listCard shows `rows` with links to the pages around them, or `none` if the list is empty.
// A list that goes both ways has those links as its `pages`.
export function listCard({ route, list, header, rows, total = list.count, none }) {
  const first = pageLink(route, null);
  const pastTheEnd = empty("Nothing more", "What was on this page has gone.", h("a.button", { href: first }, "Go to the first page"));
  const blank = route.query.after || route.query.before ? pastTheEnd : none;
  return h("section.list.card", {},
    header,
    list.damaged?.map((line) => notice("bad", "A damaged record is left out.", line)),
    list.items.length > 0 ? rows : blank,
    pager(list, total, list.pages ?? pagesOf(route, list)));
}

const pageLink = ({ path, query }, after) => link(path, { ...query, after, before: null });

function pagesOf(route, list) {
  const here = pageLink(route, route.query.after);
  const next = list.next && pageLink(route, list.next);
  return { first: route.query.after && pageLink(route, null), previous: previousPages.get(here), next, onNext: () => next && previousPages.set(next, here) };
}

function pager(list, total, { first, previous, next, onNext }) {
  // The tabindex lets Next keep the focus when it has led to the last page.
  const step = (label, href, onclick) => h("a.button", { href: href || null, onclick, tabindex: 0, role: !href && "link", "aria-disabled": !href && "true" }, label);
  return Boolean(first || previous || next) && h("footer", {},
    h("span", {}, `${count(list.items.length)} shown`, total > 0 && ` of ${count(total)}`),
    h("nav.actions", { "aria-label": "Pages" },
      step("First", first),
      step("Previous", previous),
      step("Next", next, onNext)));
}

// segments links to the ways of ordering or narrowing a list, each a [name, query, current].
export function segments(path, ...orders) {
  return h("nav.segments", { "aria-label": "Show" }, orders.map(([name, query, current]) =>
    h("a", { href: link(path, query), "aria-current": current && "true" }, name)));
}

// searchForm sets the parameter `name` to what is typed, and keeps those in `keep`.
export function searchForm({ path, query }, { name, label, keep }) {
  const input = { type: "search", name, placeholder: label, "aria-label": label, value: query[name], autocomplete: "off", autocapitalize: "off" };
  return queryForm(h("input", input), "Find", (values) => go(path, { ...keep, [name]: values[name].trim() }));
}

// timeForm starts a list at a time, and goes forward from there. It keeps a search.
export function timeForm({ path, query }) {
  const controls = timeControls({ label: "From a time", initial: query.from });
  return queryForm(controls, "Go to time", (values) => go(path, { key: query.key, order: "oldest", from: timeOf(values, query.from) }));
}

function queryForm(controls, label, choose) {
  function onsubmit(event) {
    event.preventDefault();
    choose(Object.fromEntries(new FormData(event.target)));
  }
  return h("form", { key: label, onsubmit }, controls, h("button", {}, label));
}
