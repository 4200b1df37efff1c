// Pausing, resuming and moving a group.

import { address } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, dateTime, plural } from "../lib/format.js";
import { act, ask, field } from "../parts/dialog.js";
import { button, notice } from "../parts/layout.js";
import { timeField, timeOf } from "../parts/time.js";

export function groupButtons(group) {
  // Pause and Resume are one element, so that it keeps the focus.
  const toggle = h("button", { key: "pause", class: group.paused && "primary", onclick: () => act(() => togglePause(group)) },
    group.paused ? "Resume" : "Pause");
  return [button("Seek", () => act(() => beginSeek(group))), toggle];
}

async function togglePause({ name, paused }) {
  await post(["groups", name, paused ? "resume" : "pause"]);
  return paused ? `Resumed ${name}.` : `Paused ${name}. Running handlers will finish.`;
}

const option = (value, label) => h("option", { value }, label);

// beginSeek offers the group's topics to choose from, unless they are more than a page.
async function beginSeek({ name }) {
  const { items, next } = await get(address(["groups", name, "topics"]));
  const topicControl = next
    ? h("input", { name: "topic", required: true, autocapitalize: "off" })
    : h("select", { name: "topic" }, items.map(({ topic }) => option(topic, topic)));
  return () => askWhereToSeek(name, topicControl);
}

function askWhereToSeek(name, topicControl) {
  const initial = Date.now();
  function onchange({ target }) {
    target.form.elements.when.disabled = target.value !== "time";
  }
  ask({
    title: `Seek ${name}`,
    content: [
      h("p.muted", {}, "Move the group back to replay messages, or forward to skip them. You see how many before anything changes."),
      field("Topic", null, topicControl),
      field("To", null, h("select", { name: "to", onchange },
        option("time", "A time"), option("earliest", "The oldest message"), option("latest", "The end"))),
      timeField({ label: "Time", initial }),
    ],
    confirm: "Count",
    async submit({ topic, to, ...values }) {
      const seek = { topic: topic.trim(), to: to === "time" ? timeOf(values, initial) : to };
      const place = { earliest: "the oldest message", latest: "the end" }[to] ?? dateTime(seek.to);
      const backlog = await post(["groups", name, "seek"], { ...seek, dryRun: true });
      return (form) => ask(seekQuestion(name, seek, place, backlog), form);
    },
  });
}

function seekQuestion(group, seek, place, { before, after, replayed, skipped }) {
  return {
    title: `Replay ${plural(replayed, "message")} and skip ${count(skipped)}?`,
    content: [
      h("p", {}, `This moves ${group} to ${place} in ${seek.topic}. Its backlog there goes from ${count(before)} to ${count(after)}.`),
      h("p", {}, h("b", {}, `${count(replayed)} replayed:`), " what it has finished after that point is delivered again."),
      h("p", {}, h("b", {}, `${count(skipped)} skipped:`), " what it has not finished before that point, retries included, is never delivered."),
      Date.parse(seek.to) > Date.now() && notice("warn", "That time is still to come.", "All that arrives until then is skipped too."),
    ],
    confirm: "Seek",
    danger: true,
    async submit() {
      const moved = await post(["groups", group, "seek"], seek);
      return `Moved ${group}: ${count(moved.replayed)} to replay, ${count(moved.skipped)} skipped. Its backlog in ${seek.topic} is ${count(moved.after)}.`;
    },
  };
}
