// The page. It follows the URL's fragment to a view, loads what the view asks
// for, draws it, and does so again every two seconds.
//
// A view is {title, requests, render}. `requests` names the resources that it
// needs, and `render` gets their answers under the same names, beside the
// overview. The one named `list` is not replaced while someone works in it.

import { parseRoute } from "./lib/address.js";
import { changes, getAll } from "./lib/api.js";
import { patch } from "./lib/dom.js";
import { keepFocus } from "./lib/focus.js";
import { isListHeld } from "./lib/hold.js";
import { Poller } from "./lib/poller.js";
import { ignoreRepeatedPresses } from "./lib/presses.js";
import { enterEntry } from "./lib/scroll.js";
import { lateAnswers } from "./lib/slow.js";
import { Traffic } from "./lib/traffic.js";
import { frame } from "./parts/frame.js";
import { viewOf } from "./views/routes.js";

const traffic = new Traffic();
const poller = new Poller(refresh, 2000);

// wanted is where the URL points, and shown is what is on the screen. They
// differ until the first answer comes, so that the page is never blank.
let wanted;
let shown;

function navigate() {
  const route = parseRoute(location.hash);
  wanted = { route, view: viewOf(route), scrollY: enterEntry(), data: null, failure: null, held: false };
  draw();
  poller.run();
}

async function refresh({ signal, timed }) {
  const visit = wanted;
  try {
    const answers = await getAll({ overview: "overview", ...visit.view.requests }, signal);
    signal.throwIfAborted();
    const held = timed && Boolean(visit.data?.list) && isListHeld();
    Object.assign(visit, { data: held ? { ...answers, list: visit.data.list } : answers, failure: null, held });
    traffic.add(visit.data.overview);
  } catch (failure) {
    if (signal.aborted) {
      return;
    }
    visit.failure = failure;
  }
  const before = shown;
  shown = visit;
  draw();
  if (before && before !== visit) {
    arrive(before, visit);
  }
}

// arrive puts the focus and the scroll position where a new visit starts.
// Within one view, such as on another tab or page of a list, the focus stays.
function arrive(from, to) {
  const isSameView = from.view.title === to.view.title;
  if (!isSameView || document.activeElement === document.body) {
    document.querySelector("h1").focus({ preventScroll: true });
  }
  // The pager leads to the first of the new rows, and anything else in a list to its top.
  const start = document.querySelector(".list:has(> footer:focus-within) .rows") ?? document.querySelector(".list");
  const listTop = scrollY + (start?.getBoundingClientRect().top ?? 0) - parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop);
  scrollTo(0, to.scrollY ?? (isSameView ? Math.min(scrollY, listTop) : 0));
}

function draw() {
  const { route, view, data, failure, held } = shown ?? wanted;
  const content = data && view.render({
    ...data,
    traffic,
    now: Date.parse(data.overview.now),
    canChange: !data.overview.readOnly,
    redraw: draw,
  });
  document.title = [view.title, data?.overview.name, "mq"].filter(Boolean).join(" · ");
  patch(document.getElementById("app"), frame({
    section: route.path?.[0],
    title: view.title,
    overview: data?.overview,
    content,
    failure,
    held,
    loading: shown !== wanted,
    paused: poller.paused,
    togglePause,
  }));
  keepFocus();
}

function togglePause() {
  poller.paused = !poller.paused;
  draw();
}

ignoreRepeatedPresses();
addEventListener("hashchange", navigate);
changes.addEventListener("change", () => poller.run());
lateAnswers.addEventListener("answer", () => poller.run({ timed: true }));
navigate();
