// Dialogs, in which the page asks before it acts and says why it could not.

import { h, patch } from "../lib/dom.js";
import { dropDraft, hasDraft, keepDraft } from "../lib/drafts.js";
import { keepFocus } from "../lib/focus.js";
import { button, notice } from "./layout.js";
import { toast } from "./toast.js";

// A dialog belongs to its view, and so goes with Back and Forward.
addEventListener("hashchange", () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close()));

// ask opens a dialog. Its `submit` gets the values of the fields in `content`,
// and returns an outcome. If it throws, the dialog shows why and stays open.
// In a `danger` dialog the focus starts on the button that does nothing.
// What is typed and not submitted comes back in the next dialog with the same `draft`.
export function ask(question) {
  const { title, content, confirm, danger, submit, draft = title } = question;
  const dialog = document.body.appendChild(document.createElement("dialog"));
  let busy = false;
  const isRestored = hasDraft(draft);

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) {
      return;
    }
    busy = true;
    draw();
    try {
      const outcome = await submit(Object.fromEntries(new FormData(event.target)));
      dropDraft(draft);
      dialog.close();
      conclude(outcome);
    } catch (failure) {
      busy = false;
      if (dialog.open) {
        draw(failure);
      } else {
        showFailure(failure);
      }
    }
  }

  function startOver() {
    dropDraft(draft);
    dialog.onclose = null;
    dialog.close();
    dialog.remove();
    ask(question);
  }

  function draw(failure) {
    const closeLabel = submit && !busy ? "Back" : "Close";
    patch(dialog, h("form", { onsubmit, autocomplete: "off" },
      h("h2", {}, title),
      content,
      h("footer", {},
        failure && notice("bad", "That failed.", failure.message),
        h("div.actions", {},
          isRestored && button("Start over", startOver, "quiet"),
          h("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, closeLabel),
          submit && h("button.primary", { class: danger && "danger", "aria-disabled": busy && "true" }, busy ? "Working…" : confirm)))));
  }

  function onclose() {
    dialog.remove();
    keepFocus();
    if (hasDraft(draft) && !busy) {
      toast("What you typed is kept. Open the form again to go on.");
    }
  }

  dialog.ariaLabel = title;
  dialog.onclose = onclose;
  draw();
  keepDraft(draft, dialog.firstChild);
  dialog.showModal();
}

let acting = false;

// act runs an action that has no dialog of its own, and returns an outcome.
// A second press while it runs does nothing.
export async function act(action) {
  if (acting) {
    return;
  }
  acting = true;
  try {
    conclude(await action());
  } catch (failure) {
    showFailure(failure);
  } finally {
    acting = false;
  }
}

// An outcome is the text to report, or a function that asks the next question.
function conclude(outcome) {
  if (typeof outcome === "function") {
    outcome();
  } else {
    toast(outcome);
  }
}

function showFailure(failure) {
  ask({ title: "That failed", content: h("p", { role: "alert" }, failure.message) });
}

export function field(label, hint, control) {
  return h("label.field", { key: label }, h("span", {}, label, hint && h("small", {}, hint)), control);
}
