// The file against its quota, and what fills it.

import { h } from "../lib/dom.js";
import { bytes, plural } from "../lib/format.js";
import { card, topicLink } from "./layout.js";

// shares names the fields of the store's `room`, in the order of the bar.
const shares = {
  unconsumed: "Unconsumed",
  deadLetters: "Dead letters",
  delayed: "Scheduled",
  dedupKeys: "Dedup keys",
  keys: "Application's keys",
  other: "Indexes and other",
  history: "Consumed history",
  reserved: "Reserved for retries",
};

export function roomCard({ store, largestTopics }) {
  const { maxBytes, usedBytes, fileBytes, room } = store;
  const filled = Object.keys(shares).filter((share) => room?.[share] > 0);
  const whole = Math.max(maxBytes || fileBytes, usedBytes + (room?.reserved ?? 0), 1);
  const percent = (...some) => `${(100 * some.reduce((sum, share) => sum + room[share], 0)) / whole}%`;
  const largest = largestTopics.filter((topic) => topic.messages > 0);
  const usage = maxBytes > 0
    ? [h("b", {}, bytes(usedBytes)), ` used of a quota of ${bytes(maxBytes)}`]
    : [h("b", {}, bytes(usedBytes)), " used, with no quota"];

  return card("Storage", h("span.muted", {}, `The file is ${bytes(fileBytes)}`),
    h("div.room", {},
      h("p", {}, usage),
      h("svg.room-bar", { "aria-hidden": "true" }, filled.map((share, i) =>
        h("rect", { class: `share-${share}`, x: percent(...filled.slice(0, i)), width: percent(share), height: "100%" }))),
      h("ul.shares", {}, filled.map((share) =>
        h("li", { class: `share-${share}` }, h("span.swatch", {}, shares[share]), " ", h("b", {}, bytes(room[share])))))),
    largest.length > 0 && h("footer", {},
      h("ul.shares", {},
        h("li", {}, "Largest topics"),
        largest.map((topic) => h("li", { key: topic.name }, topicLink(topic.name), " ", plural(topic.messages, "message"))))));
}
