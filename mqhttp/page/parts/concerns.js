// What needs attention. The engine decides that, and says it in words; this only shows it.

import { link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { badge, relativeTime } from "./layout.js";

const pending = (state) => ({ group }) => ["Pending work", link(["groups", group], { state })];
const backlog = ({ group }) => ["Backlog", link(["groups", group, "topics"])];
const deadLetters = ({ group }) => ["Dead letters", link(["groups", group, "dead"])];
const itsTopic = ({ topic }) => ["Topic", link(["topics", topic, "groups"])];

// filler leads to what takes the most room.
function filler(concern) {
  if (!concern.group) {
    return ["Topics", link(["topics"])];
  }
  return concern.topic.startsWith("%DLQ%") ? deadLetters(concern) : backlog(concern);
}

// kinds has a label for each kind of concern, and the name and URL of the view that shows its cause.
const kinds = {
  refusing: { label: "Store full", cause: filler },
  dropping: { label: "Dropping", cause: itsTopic },
  outage: { label: "Outage", cause: pending() },
  stalled: { label: "Stalled", cause: pending() },
  failing: { label: "Failing", cause: pending() },
  "key-outage": { label: "Keys in outage", cause: pending() },
  unattended: { label: "No consumer", cause: backlog },
  paused: { label: "Paused", cause: pending() },
  stuck: { label: "Stuck delivery", cause: pending("in-flight") },
  behind: { label: "Behind", cause: backlog },
  "nearly-full": { label: "Store nearly full", cause: filler },
  halves: { label: "Open transactions", cause: itsTopic },
  away: { label: "Away", cause: backlog },
  dead: { label: "Dead letters", cause: deadLetters },
  damaged: { label: "Damage" },
  lost: { label: "Lost sends" },
};

const toneOf = ({ urgent }) => (urgent ? "bad" : "warn");

export const concernBadge = (concern) => badge(toneOf(concern), kinds[concern.kind]?.label ?? concern.kind);

// concernList shows concerns in their order, and `more` below them.
export function concernList(concerns, now, more) {
  return concerns?.length > 0 && h("section.concerns.card", { "aria-label": "Concerns" },
    h("ul", {}, concerns.map((concern) => item(concern, now))),
    more && h("footer", {}, more));
}

function item(concern, now) {
  const { kind, group, topic, summary, error, advice } = concern;
  const [name, href] = kinds[kind]?.cause?.(concern) ?? [];
  return h("li", { key: `${kind} ${group ?? topic}`, class: toneOf(concern) },
    concernBadge(concern),
    h("div", {},
      h("p", {}, h("b.summary", {}, summary), " ", h("span.times", {}, times(concern, now))),
      error && h("p.cause.mono", {}, error),
      h("p.muted", {}, advice)),
    href && href !== location.hash && h("a.button", { href, "aria-label": `${name} of ${group ?? topic ?? "the store"}` }, name));
}

function times({ kind, since, nextTry }, now) {
  const sentence = (...words) => [h("span", {}, words, "."), " "];
  return [
    since && sentence(kind === "away" ? "Last seen " : "Began ", relativeTime(since, now)),
    nextTry ? sentence("Next try ", relativeTime(nextTry, now)) : kind.endsWith("outage") && sentence("Trying now"),
  ];
}
