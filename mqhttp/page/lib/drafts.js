// What is typed into a dialog outlasts it, however it is closed, until it has been submitted.

// drafts has, by a dialog's key, the values of the fields that were changed.
const drafts = new Map();

// keepDraft fills a form with its draft, and adds each change to that.
export function keepDraft(key, form) {
  const draft = new Map(drafts.get(key));
  for (const [name, value] of draft) {
    const control = form.elements[name];
    if (control) {
      control.value = value;
      control.dispatchEvent(new Event("change"));
    }
  }
  const note = ({ target }) => drafts.set(key, draft.set(target.name, target.value));
  form.addEventListener("input", note, { capture: true });
  form.addEventListener("change", note, { capture: true });
}

export const hasDraft = (key) => drafts.has(key);

export const dropDraft = (key) => drafts.delete(key);
