// Moving and cancelling a scheduled message.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime, relative } from "../lib/format.js";
import { ask } from "../parts/dialog.js";
import { button } from "../parts/layout.js";
import { timeField, timeOf } from "../parts/time.js";

// scheduledButtons calls `done` after a cancellation.
export function scheduledButtons(topic, message, done) {
  return [
    button("Move", () => askToMove(topic, message)),
    button("Cancel", () => askToCancel(topic, message, done), "danger"),
  ];
}

function askToMove(topic, { ref, due }) {
  async function move(deliverAt, report) {
    await post(["topics", topic, "reschedule"], { ref, deliverAt });
    return report;
  }
  ask({
    title: "Move this message",
    draft: `move ${ref}`,
    content: timeField({ label: "Deliver at", initial: due }),
    confirm: "Move",
    async submit(values) {
      const time = timeOf(values, due);
      const now = Date.parse((await get("overview")).now); // The browser's clock may be another.
      if (Date.parse(time) > now) {
        return move(time, `Moved to ${dateTime(time)}.`);
      }
      return (form) => ask({
        title: "Deliver this message now?",
        content: h("p", {}, `${dateTime(time)} has passed (${relative(time, now)}), so the message is delivered at once. That cannot be undone.`),
        confirm: "Deliver now",
        danger: true,
        submit: () => move(time, "The message is being delivered."),
      }, form);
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
