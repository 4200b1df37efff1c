// Sending one message.

import { go } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { ask, field } from "../parts/dialog.js";
import { button } from "../parts/layout.js";
import { timeField, timeOf } from "../parts/time.js";

// sendButton sends to a topic, or asks for one if none is given.
export function sendButton(topic) {
  return button("Send a message", () => askToSend(topic), "primary");
}

function askToSend(topic) {
  const input = (name, attributes) => h("input", { name, autocapitalize: "off", ...attributes });
  ask({
    title: topic ? `Send a message to ${topic}` : "Send a message",
    confirm: "Send",
    content: [
      topic ? null : field("Topic", "created if it is new", input("topic", { required: true })),
      field("Body", null, h("textarea", { name: "body", rows: 5, required: true, spellcheck: "false" })),
      h("div.pair", {},
        field("Tag", null, input("tag")),
        field("Keys", "with spaces between", input("keys")),
        field("Order key", null, input("orderKey")),
        field("Unique key", "stops repeats", input("uniqueKey"))),
      field("Delay", "such as 30s or 2h", input("delay")),
      timeField({ label: "Or deliver at", optional: true }),
      field("Properties", "name=value, one on each line", h("textarea", { name: "properties", rows: 2, spellcheck: "false" })),
    ],
    async submit(values) {
      const target = topic ?? values.topic.trim();
      const message = messageOf(values);
      await checkTime(message);
      const { results: [{ id, duplicate }] } = await post(["topics", target, "messages"], { messages: [message] });
      if (duplicate) {
        throw new Error(`Nothing was sent, because ${id} still waits with the unique key "${message.uniqueKey}".`);
      }
      if (!topic) {
        go(["topics", target]);
      }
      if (message.deliverAt) {
        return `Scheduled ${id} for ${dateTime(message.deliverAt)}.`;
      }
      return `${message.delay ? "Scheduled" : "Sent"} ${id}.`;
    },
  });
}

async function checkTime({ delay, deliverAt }) {
  if (delay && deliverAt) {
    throw new Error("Give either a delay or a time to deliver at.");
  }
  if (deliverAt && Date.parse(deliverAt) <= Date.parse((await get("overview")).now)) {
    throw new Error(`${dateTime(deliverAt)} has passed. Give a later time, or none to deliver the message now.`);
  }
}

function messageOf(values) {
  const optional = ["tag", "keys", "orderKey", "uniqueKey", "delay"].map((name) => [name, values[name].trim()]);
  return {
    ...Object.fromEntries(optional.filter(([, value]) => value)),
    body: values.body,
    deliverAt: timeOf(values),
    properties: parseProperties(values.properties),
  };
}

function parseProperties(text) {
  const properties = new Map();
  for (const line of text.split("\n").filter((line) => line.trim())) {
    const [, name, value] = line.match(/^([^=]*)=(.*)$/s)?.map((part) => part.trim()) ?? [];
    if (!name) {
      throw new Error(`The property "${line}" is not of the form name=value.`);
    }
    if (properties.has(name)) {
      throw new Error(`The property "${name}" is given twice.`);
    }
    properties.set(name, value);
  }
  return Object.fromEntries(properties);
}
