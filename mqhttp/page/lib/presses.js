// A button acts once for a double click or a held key. By the second press the
// first has often been answered, and another button lies in its place: Resume
// for Pause, the next row's Redrive, or the one that confirms a question.

export function ignoreRepeatedPresses() {
  const ignoreIf = (isRepeat) => (event) => {
    if (isRepeat(event)) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  addEventListener("click", ignoreIf(({ detail, target }) => detail > 1 && target.closest("button")), { capture: true });
  addEventListener("keydown", ignoreIf(({ repeat, key, target }) => repeat && key === "Enter" && !target.closest("textarea")), { capture: true });
}
