// Dialogs, in which the page asks before it acts and says why it could not.

import { h, patch } from "../lib/dom.js";
import { dropDraft, hasDraft, keepDraft } from "../lib/drafts.js";
import { keepFocus } from "../lib/focus.js";
import { button, notice } from "./layout.js";
import { toast } from "./toast.js";

// A dialog belongs to its view, and so goes with Back and Forward.
addEventListener("hashchange", () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close("left")));

// ask opens a dialog. Its `submit` gets the values of the fields in `content`,
// and returns an outcome. If it throws, the dialog shows why and stays open.
// In a `danger` dialog the focus starts on the button that does nothing.
// What is typed and not submitted comes back in the next dialog with the same `draft`.
// A question that follows from an `earlier` one goes back to that.
export function ask(question, earlier) {
  const { title, content, confirm, danger, submit } = question;
  const draft = draftOf(question);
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
      if (typeof outcome !== "function") {
        dropDraft(draftOf(earlier ?? question));
      }
      dialog.close();
      conclude(outcome, question);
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
          h("button.close", { type: "button", autofocus: danger, onclick: () => dialog.close() }, closeLabel),
          submit && h("button.primary", { class: danger && "danger", "aria-disabled": busy && "true" }, busy ? "Working…" : confirm)))));
  }

  function onclose() {
    dialog.remove();
    keepFocus();
    if (busy) {
      return;
    }
    if (earlier && dialog.returnValue !== "left") {
      ask(earlier);
    } else if (hasDraft(draftOf(earlier ?? question))) {
      toast("What you typed is kept. Open the form again to go on.");
    }
  }

  // Escape is often meant for a picker, so in a typed form it only goes to the button that closes.
  // A cancel event could not be refused twice.
  function onkeydown(event) {
    if (event.key === "Escape" && hasDraft(draft)) {
      event.preventDefault();
      dialog.querySelector(".close").focus();
    }
  }

  dialog.ariaLabel = title;
  dialog.onclose = onclose;
  dialog.onkeydown = onkeydown;
  draw();
  keepDraft(draft, dialog.firstChild);
  dialog.showModal();
}

const draftOf = ({ draft, title }) => draft ?? title;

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

// An outcome is the text to report, or a function that asks the next question and gets the one just answered.
function conclude(outcome, answered) {
  if (typeof outcome === "function") {
    outcome(answered);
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
