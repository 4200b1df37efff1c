// Redriving and discarding dead letters: some, by their refs, or all.

import { address } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { act, ask } from "../parts/dialog.js";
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

// letterButtons act on one dead letter, and call `done` afterwards.
export function letterButtons(group, { ref }, done) {
  return [
    button("Redrive", () => act(() => apply(redrive, group, { refs: [ref] }, done))),
    button("Discard", () => askAbout(discard, group, [ref], done), "danger"),
  ];
}

export function selectionButtons(group, refs) {
  return [
    button("Redrive selected", () => askAbout(redrive, group, refs)),
    button("Discard selected", () => askAbout(discard, group, refs), "danger"),
  ];
}

export function allButtons(group) {
  return [
    button("Redrive all", () => act(() => askAboutAll(redrive, group))),
    button("Discard all", () => act(() => askAboutAll(discard, group)), "danger"),
  ];
}

function askAbout(action, group, refs, done) {
  ask({
    title: `${action.verb} ${plural(refs.length, "dead letter")}?`,
    content: h("p", {}, action.effect(group)),
    confirm: action.verb,
    danger: action.danger,
    submit: () => apply(action, group, { refs }, done),
  });
}

// askAboutAll counts afresh, because the page may have been frozen.
async function askAboutAll(action, group) {
  const { dead } = await get(address(["groups", group]));
  return () => ask({
    title: `${action.verb} ${plural(dead, "dead letter")}?`,
    content: h("p", {}, `That is all that ${group} has. Any that arrive before you confirm are included. `, action.effect(group)),
    confirm: `${action.verb} all`,
    danger: action.danger,
    submit: () => apply(action, group, { all: true }),
  });
}

async function apply(action, group, which, done) {
  const report = (n) => `${action.past} ${plural(n, "dead letter")}`;
  try {
    const answer = await post(["groups", group, action.route], which);
    done?.();
    const missing = answer.missing?.length ? ` ${count(answer.missing.length)} had already gone.` : "";
    return `${report(answer.count)}.${missing}`;
  } catch (failure) {
    if (!failure.count) {
      throw failure;
    }
    return () => ask({ title: `${report(failure.count)}, but not all`, content: h("p", { role: "alert" }, failure.message) });
  }
}
