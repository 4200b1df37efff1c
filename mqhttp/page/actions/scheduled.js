// Moving and cancelling a scheduled message.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { ask, timeField } from "../parts/dialog.js";
import { button } from "../parts/layout.js";

// scheduledButtons calls `done` after an action, which ends the message's present address.
export function scheduledButtons(topic, message, done) {
  return [
    button("Move", () => askToMove(topic, message, done)),
    button("Cancel", () => askToCancel(topic, message, done), "danger"),
  ];
}

function askToMove(topic, { ref, due }, done) {
  ask({
    title: "Move this message",
    content: timeField("Deliver at", due),
    confirm: "Move",
    async submit({ time }) {
      await post(["topics", topic, "reschedule"], { ref, deliverAt: new Date(time).toISOString() });
      done?.();
      return `Moved to ${dateTime(time)}.`;
    },
  });
}

function askToCancel(topic, { id, ref, due }, done) {
  ask({
    title: "Cancel 1 scheduled message?",
    content: h("p", {}, h("code", {}, id), ` is due at ${dateTime(due)}. It will be deleted and never delivered.`),
    confirm: "Cancel the message",
    danger: true,
    async submit() {
      await post(["topics", topic, "cancel"], { ref });
      done?.();
      return "Cancelled 1 message.";
    },
  });
}
