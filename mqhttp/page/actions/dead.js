// Redriving and discarding dead letters: some, by their refs, or all that match a filter.

import { address, go } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { act, ask } from "../parts/dialog.js";
import { describe, isFiltered } from "../parts/filter.js";
import { button } from "../parts/layout.js";

const redrive = {
  route: "redrive",
  verb: "Redrive",
  past: "Redrove",
  effect: (group) => `What you redrive goes back to ${group} alone, with all its attempts.`,
};

const discard = {
  route: "discard",
  verb: "Discard",
  past: "Discarded",
  effect: () => "What you discard is deleted for good.",
  danger: true,
};

// refsPerRequest is the API's limit.
const refsPerRequest = 1000;

// selections has the refs that are ticked in each group, whichever page or view is shown.
const selections = new Map();

export function selectionOf(group) {
  if (!selections.has(group)) {
    selections.set(group, new Set());
  }
  return selections.get(group);
}

// letterButtons act on one dead letter.
export function letterButtons(group, { ref }) {
  return [
    button("Redrive", () => act(() => apply(redrive, group, [{ refs: [ref] }], 1))),
    button("Discard", () => askAbout(discard, group, [ref]), "danger"),
  ];
}

// selectionButtons act on all that is selected, of which some may be `elsewhere` than on this page.
export function selectionButtons(group, elsewhere) {
  const refs = [...selectionOf(group)].sort((a, b) => a - b);
  const note = elsewhere > 0 && h("p", {}, `That includes ${count(elsewhere)} selected on other pages or under another filter.`);
  return [
    button("Redrive selected", () => askAbout(redrive, group, refs, note)),
    button("Discard selected", () => askAbout(discard, group, refs, note), "danger"),
  ];
}

// matchButtons act on all that a filter matches, which their labels call `which`.
export function matchButtons(which, group, filter) {
  return [
    button(`Redrive ${which}`, () => act(() => askAboutMatches(redrive, group, filter))),
    button(`Discard ${which}`, () => act(() => askAboutMatches(discard, group, filter)), "danger"),
  ];
}

function askAbout(action, group, refs, note) {
  const requests = Array.from({ length: Math.ceil(refs.length / refsPerRequest) }, (_, i) => ({ refs: refs.slice(i * refsPerRequest, (i + 1) * refsPerRequest) }));
  ask({
    title: `${action.verb} ${plural(refs.length, "dead letter")}?`,
    content: [note, h("p", {}, action.effect(group))],
    confirm: action.verb,
    danger: action.danger,
    submit: () => apply(action, group, requests, refs.length),
  });
}

// askAboutMatches counts afresh, because the page may have been frozen, and takes just what it has counted.
async function askAboutMatches(action, group, filter) {
  const { count: matches, through } = await get(address(["groups", group, "dead", "errors"], filter));
  if (matches === 0) {
    return "There are no such dead letters any more.";
  }
  return () => ask({
    title: `${action.verb} ${plural(matches, "dead letter")}?`,
    content: [
      isFiltered(filter) ? describe(filter) : h("p", {}, `That is all that ${group} has.`),
      h("p", {}, action.effect(group), " Any that arrive from now on are left alone."),
    ],
    confirm: `${action.verb} all`,
    danger: action.danger,
    submit: () => apply(action, group, [{ all: true, ...filter, through }], matches),
  });
}

// apply makes the requests that together should take `expected` letters.
async function apply(action, group, requests, expected) {
  const report = (n) => `${action.past} ${plural(n, "dead letter")}`;
  const selected = selectionOf(group);
  let taken = 0;
  try {
    for (const request of requests) {
      taken += (await post(["groups", group, action.route], request)).count;
      (request.refs ?? [...selected]).forEach((ref) => selected.delete(ref));
    }
  } catch (failure) {
    taken += failure.count ?? 0;
    if (taken === 0) {
      throw failure;
    }
    selected.clear();
    return () => ask({ title: `${report(taken)}, but not all`, content: h("p", { role: "alert" }, failure.message) });
  }
  // A deleted group is known only by its dead letters.
  const isGone = await get(address(["groups", group])).then(() => false, ({ code }) => code === "not-found");
  if (isGone) {
    go(["groups"]);
  }
  return `${report(taken)}.${taken < expected ? ` ${count(expected - taken)} had already gone.` : ""}`;
}
