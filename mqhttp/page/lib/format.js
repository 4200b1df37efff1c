// Numbers, sizes and times as the page shows them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (n) => whole.format(n);

// compact has three digits at most, as in "12.3K".
export const compact = (n) => short.format(n);

// plural gives "1 dead letter" or "1,200 dead letters".
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const value = n / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

// duration gives milliseconds in their two largest units, as in "3 h 20 min".
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  const parts = [
    [Math.floor(seconds / 86400), "d"],
    [Math.floor(seconds / 3600) % 24, "h"],
    [Math.floor(seconds / 60) % 60, "min"],
    [seconds % 60, "s"],
  ];
  const first = parts.findIndex(([n]) => n > 0);
  if (first < 0) {
    return "< 1 s";
  }
  const shown = parts.slice(first, first + 2).filter(([n]) => n > 0);
  return shown.map(([n, unit]) => `${count(n)} ${unit}`).join(" ");
}

// relative gives "in 5 min" or "2 s ago".
export function relative(time, now) {
  const ahead = new Date(time) - now;
  if (Number.isNaN(ahead)) {
    return "";
  }
  if (Math.abs(ahead) < 1000) {
    return "now";
  }
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

// localISO gives a time in the browser's zone, in the form of a datetime-local
// input. It is undefined for what a Date cannot hold, which an imported record may have.
export function localISO(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, -5);
}

// utcOffset names the browser's zone at a time, as in "UTC+05:30". It tells the two turns of a repeated hour apart.
export function utcOffset(time) {
  const minutes = Math.round(-new Date(time).getTimezoneOffset());
  const hoursAndMinutes = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return minutes === 0 ? "UTC" : `UTC${minutes < 0 ? "-" : "+"}${hoursAndMinutes}`;
}

// dateTime gives "2026-03-01 09:30:00 UTC+01:00", with any fraction after the seconds.
export function dateTime(time, fraction = "") {
  const local = localISO(time);
  return local ? `${local.replace("T", " ")}${fraction} ${utcOffset(time)}` : time;
}

// preciseTime is dateTime with the milliseconds of a time from the API.
export const preciseTime = (stamp) => dateTime(stamp, stamp.match(/\.\d+/)?.[0]);

export const clock = (time) => localISO(time).slice(-8);

export const timeZone = new Intl.DateTimeFormat().resolvedOptions().timeZone;
