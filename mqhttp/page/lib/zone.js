// Reading a local time, which a change of the clocks can skip or repeat.

const day = 86_400_000;

// instantsOf returns, in order, the Unix milliseconds at which the browser's clock shows
// a value of a datetime-local input: usually one, none if it is skipped, and two if it is repeated.
export function instantsOf(local) {
  const asUTC = Date.parse(`${local}Z`);
  const offsetAt = (time) => new Date(time).getTimezoneOffset() * 60_000;
  const offsets = new Set([offsetAt(asUTC - day), offsetAt(asUTC + day)]);
  return [...offsets].filter((offset) => offsetAt(asUTC + offset) === offset).map((offset) => asUTC + offset);
}
