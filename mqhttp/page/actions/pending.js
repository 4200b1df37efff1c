// Retrying and abandoning a pending message.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { act, ask } from "../parts/dialog.js";
import { button } from "../parts/layout.js";

// pendingButtons calls `done` after an action, which may end the message's present address.
export function pendingButtons(group, message, done) {
  return [
    message.state === "retrying" && button("Retry now", () => act(() => retry(group, message, done))),
    button("Abandon", () => askToAbandon(group, message, done), "danger"),
  ];
}

async function retry(group, { ref }, done) {
  await post(["groups", group, "retry"], { ref });
  done?.();
  return "The message is ready for its next attempt.";
}

function askToAbandon(group, { id, ref }, done) {
  ask({
    title: "Abandon 1 message?",
    content: h("p", {}, h("code", {}, id), ` gets no more attempts. It goes to the dead letters of ${group}, from where you can redrive it.`),
    confirm: "Abandon",
    danger: true,
    async submit() {
      await post(["groups", group, "abandon"], { ref });
      done?.();
      return "Abandoned 1 message.";
    },
  });
}
