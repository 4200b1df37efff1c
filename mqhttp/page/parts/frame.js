// What surrounds every view: the navigation, whether the page is live, and any failure.

import { link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { empty, heading, notice } from "./layout.js";

const sections = [
  { name: "Overview", path: [] },
  { name: "Topics", path: ["topics"] },
  { name: "Groups", path: ["groups"] },
  { name: "Periodic", path: ["periodic"] },
];

export function frame(page) {
  const { section, title, overview, content, failure, loading } = page;
  return [
    h("header.bar", {},
      h("div", {},
        h("span.brand", {}, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), h("span", {}, "mq")),
        h("nav", { "aria-label": "Sections" }, sections.map(({ name, path }) =>
          h("a", { href: link(path), "aria-current": path[0] === section && "page" }, name))),
        h("div.state", {}, overview?.readOnly && h("span.badge", {}, "Read-only"), liveButton(page)))),
    h("main", { key: title, "aria-busy": String(loading) },
      failure && content && notice("bad", `Not updated since ${dateTime(overview.now)}.`, failure.message),
      overview?.error && notice("bad", "The queue cannot write.", overview.error),
      content ?? (failure && failed(title, failure)),
      overview?.readOnly && h("p.footnote", {}, "This page is read-only. To steer the queue from here, set AllowChanges in mqhttp.Options, or give mqctl web --allow-changes.")),
  ];
}

function liveButton({ failure, held, paused, togglePause }) {
  const button = (label, tone, title) => h("button.live", { class: tone, title, onclick: togglePause }, label);
  if (paused) {
    return button("Frozen", null, "Refresh again");
  }
  if (failure) {
    return button("Stale", "bad", "Still trying. Press to stop");
  }
  if (held) {
    return button("Held", "warn", "The list holds still while you work in it");
  }
  return button("Live", "good", "Stop refreshing this page");
}

// failed takes the place of a view that could not be loaded.
function failed(title, failure) {
  const cause = failure.code === "not-found" ? "Not found" : "This could not be loaded";
  return [
    heading({ title }),
    h("section.card", { role: "alert" }, empty(cause, failure.message, h("a.button", { href: link([]) }, "Go to the overview"))),
  ];
}
