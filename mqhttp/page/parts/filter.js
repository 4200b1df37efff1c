// Narrowing a group's dead letters or pending work, and counting them by error.
// A filter is {key, error, pattern}, as the API and the view's URL both have it.

import { address, go, link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { slowRequest } from "../lib/slow.js";
import { textColumn } from "./columns.js";
import { empty } from "./layout.js";

// The API gives this pattern to messages that have not failed.
export const noError = "(no error)";

// Patterns after the first few are folded away.
const shownPatterns = 5;

export function filterOf({ query: { key, error, pattern } }) {
  return Object.fromEntries(Object.entries({ key, error, pattern }).filter(([, value]) => value));
}

export const isFiltered = (filter) => Object.keys(filter).length > 0;

export const errorsRequest = (path, query) => slowRequest(address([...path, "errors"], query));

// allKeysColumn has each key by which a filter finds a message.
export const allKeysColumn = textColumn("Keys", "short", (m) => [...new Set([...m.keys ?? [], m.orderKey, m.uniqueKey])].filter(Boolean).join(" "));

// firstPage is the query of a route's list with some changes, from its start.
export const firstPage = ({ query }, changes) => ({ ...query, after: null, ...changes });

const clearLink = (route) => h("a.button", { href: link(route.path, firstPage(route, { key: null, error: null, pattern: null, state: null })) }, "Show all");

export function filterForm(route) {
  function onsubmit(event) {
    event.preventDefault();
    const { key, error } = event.target.elements;
    go(route.path, firstPage(route, { key: key.value.trim(), error: error.value.trim() }));
  }
  const input = (name, label) =>
    h("input", { type: "search", name, placeholder: label, "aria-label": label, value: route.query[name], autocomplete: "off", autocapitalize: "off" });
  return h("form.filter", { onsubmit },
    input("error", "Part of an error"),
    input("key", "Key or ID"),
    h("button", {}, "Find"),
    isFiltered(filterOf(route)) && clearLink(route));
}

export function noMatch(route, note) {
  return empty("Nothing matches", [route.query.key && "A key must be given whole, and in the same case. ", note], clearLink(route));
}

// describe says in a dialog what a filter takes.
export function describe({ key, error, pattern }) {
  const parts = [["Error", pattern], ["Error contains", error], ["Key", key]].filter(([, value]) => value);
  return parts.map(([label, value]) => h("p", {}, h("span.muted", {}, `${label}: `), h("b", {}, value)));
}

// errorList shows how many messages have each error. `buttons` gives the actions for the filter that takes just those.
export function errorList(route, errors, buttons) {
  if (!errors || errors.failure) {
    return h("p.errors.muted", {}, errors ? `The errors could not be counted. ${errors.failure.message}` : "Counting the errors…");
  }
  function line({ count: n, pattern, example, varies }) {
    const text = varies || pattern === noError ? pattern : example;
    return h("li", { key: pattern },
      h("b", {}, count(n)),
      h("a", { href: link(route.path, firstPage(route, { pattern })), title: example, "aria-current": pattern === route.query.pattern && "true" }, text),
      h("span.actions", {}, buttons({ ...filterOf(route), pattern })));
  }
  const rest = errors.items.slice(shownPatterns);
  return errors.items.some(({ pattern }) => pattern !== noError) && h("section.errors", { "aria-label": "By error" },
    h("ul", {}, errors.items.slice(0, shownPatterns).map(line)),
    rest.length > 0 && h("details", {},
      h("summary", {}, plural(rest.length, "more error")),
      h("ul", {}, rest.map(line)),
      errors.others > 0 && h("p.muted", {}, `${plural(errors.others, "message")} with rarer errors. Find those by a part of their error.`)));
}
