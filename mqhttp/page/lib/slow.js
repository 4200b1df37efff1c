// Some answers take the application a reading of a whole list. The page asks for
// those less often the longer they take, and shows the rest of a view without them.

import { changes, get } from "./api.js";

// An answer serves for this many times as long as it took.
const reuse = 10;

// patience is how many milliseconds a refresh waits for an answer.
const patience = 1500;

// lateAnswers fires "answer" when one has come that a refresh went on without.
export const lateAnswers = new EventTarget();

// latest is the last request. A page has one view, and so needs one at a time.
let latest = null;

changes.addEventListener("change", () => {
  if (latest) {
    latest.goodUntil = 0;
  }
});

// slowRequest stands for a resource among a view's requests. It gives the
// answer, or {failure}, or while that is awaited the one before it or null.
export function slowRequest(resource) {
  return async () => {
    if (latest?.resource !== resource || performance.now() > latest.goodUntil) {
      latest?.controller.abort();
      latest = begin(resource, latest?.resource === resource ? latest.answer : null);
    }
    const request = latest;
    await request.waited;
    return request.answer;
  };
}

function begin(resource, answer) {
  const request = { resource, answer, goodUntil: Infinity, controller: new AbortController() };
  const start = performance.now();
  async function load() {
    const loaded = await get(resource, request.controller.signal).catch((failure) => ({ failure }));
    if (request.controller.signal.aborted) {
      return;
    }
    const took = performance.now() - start;
    request.answer = loaded;
    request.goodUntil = Math.min(request.goodUntil, start + took * (1 + reuse));
    if (took >= patience) {
      lateAnswers.dispatchEvent(new Event("answer"));
    }
  }
  const timeout = new Promise((resolve) => AbortSignal.timeout(patience).addEventListener("abort", resolve));
  request.waited = Promise.race([load(), timeout]);
  return request;
}
