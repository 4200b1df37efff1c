// Aborting a message, for every group.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask } from "../parts/dialog.js";
import { button } from "../parts/layout.js";

// abortButton acts on the message that Abort knows by `name`.
export const abortButton = (topic, { id, name }) => button("Abort", () => askToAbort(topic, id, name), "danger");

function askToAbort(topic, id, name) {
  ask({
    title: "Abort 1 message?",
    content: h("p", {}, h("code", {}, id), " ends for every group that has not finished it, and a handler that has it is told to stop. It leaves no dead letter."),
    confirm: "Abort for all groups",
    danger: true,
    async submit() {
      await post(["topics", topic, "abort"], { id: name });
      return "Aborted 1 message.";
    },
  });
}
