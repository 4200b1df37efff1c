// Retrying and abandoning a pending message, and retrying all that match.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { act, ask } from "../parts/dialog.js";
import { describe } from "../parts/filter.js";
import { button } from "../parts/layout.js";

export function pendingButtons(group, message) {
  return [
    message.state === "retrying" && button("Retry now", () => act(() => retry(group, message))),
    button("Abandon", () => askToAbandon(group, message), "danger"),
  ];
}

async function retry(group, { ref }) {
  await post(["groups", group, "retry"], { ref });
  return "The message is ready for its next attempt.";
}

export function retryAllButton(label, group, filter) {
  return button(label, () => act(() => askToRetryAll(group, filter)));
}

// askToRetryAll counts afresh, and retries just the messages that it has counted.
async function askToRetryAll(group, filter) {
  const path = ["groups", group, "retry-all"];
  const { count: matches, counted, more } = await post(path, { ...filter, dryRun: true });
  if (matches === 0) {
    return "None of these awaits a retry.";
  }
  return () => ask({
    title: `Retry ${plural(matches, "message")} now?`,
    content: [
      describe(filter),
      h("p", {}, "Their wait for the next attempt ends. Any that fail from now on are left alone.", more && " More match than one step takes; these are the oldest."),
    ],
    confirm: "Retry",
    async submit() {
      const { count: retried } = await post(path, { counted });
      return `Retrying ${plural(retried, "message")} now.${retried < matches ? ` ${count(matches - retried)} no longer waited.` : ""}`;
    },
  });
}

function askToAbandon(group, { id, ref }) {
  ask({
    title: "Abandon 1 message?",
    content: h("p", {}, h("code", {}, id), ` gets no more attempts. It goes to the dead letters of ${group}, from where you can redrive it.`),
    confirm: "Abandon",
    danger: true,
    async submit() {
      await post(["groups", group, "abandon"], { ref });
      return "Abandoned 1 message.";
    },
  });
}
