// Which view each URL shows.

import { link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { empty, heading } from "../parts/layout.js";
import { deadView } from "./dead.js";
import { subscriptionsView } from "./group.js";
import { groupsView } from "./groups.js";
import { listedMessageView, messageView } from "./message.js";
import { overviewView } from "./overview.js";
import { pendingView } from "./pending.js";
import { periodicView } from "./periodic.js";
import { searchView } from "./search.js";
import { messagesView, scheduledView, subscribersView } from "./topic.js";
import { topicsView } from "./topics.js";

// A star stands for any one segment of the path.
const routes = [
  [[], overviewView],
  [["topics"], topicsView],
  [["topics", "*"], messagesView],
  [["topics", "*", "message"], messageView],
  [["topics", "*", "messages", "*"], listedMessageView],
  [["topics", "*", "scheduled"], scheduledView],
  [["topics", "*", "scheduled", "*"], listedMessageView],
  [["topics", "*", "groups"], subscribersView],
  [["groups"], groupsView],
  [["groups", "*"], pendingView],
  [["groups", "*", "pending", "*"], listedMessageView],
  [["groups", "*", "dead"], deadView],
  [["groups", "*", "dead", "*"], listedMessageView],
  [["groups", "*", "topics"], subscriptionsView],
  [["search"], searchView],
  [["periodic"], periodicView],
];

export function viewOf(route) {
  const matches = (pattern) => pattern.length === route.path?.length && pattern.every((s, i) => s === "*" || s === route.path[i]);
  const [, view] = routes.find(([pattern]) => matches(pattern)) ?? [null, unknownView];
  return view(route);
}

function unknownView() {
  const title = "Not found";
  const render = () => [
    heading({ title }),
    h("section.card", {}, empty("There is no such view", "Check the address.", h("a.button", { href: link([]) }, "Go to the overview"))),
  ];
  return { title, render };
}
