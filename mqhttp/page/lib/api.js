// The JSON API, which lies beside the page. An error's message is fit to be
// shown, and its `code` and `count` are the API's, if the API gave them.

import { address } from "./address.js";

const readTimeout = 20_000;

const signedOutCodes = ["unauthorized", "forbidden"];

// Another site cannot set Mq-Client, so it tells the API that a change comes from this page.
const postHeaders = { "Content-Type": "application/json", "Mq-Client": "page" };

// restartAdvice is set once an answer has come through mqctl web, whose address ends with it.
let restartAdvice = "";

// changes fires "change" after each request that may have changed the store.
export const changes = new EventTarget();

// apiURL leaves out any password in the page's own URL, with which fetch would refuse.
export const apiURL = (resource) => new URL(`api/${resource}`, location.origin + location.pathname).href;

export function get(resource, signal = new AbortController().signal) {
  return request(resource, { signal: AbortSignal.any([signal, AbortSignal.timeout(readTimeout)]) });
}

// getAll gets named resources at the same time, and returns their answers under the same names.
// A function in place of a resource gives the answer itself.
export async function getAll(resources, signal) {
  const answers = Object.entries(resources).map(async ([name, resource]) => [name, await (typeof resource === "function" ? resource() : get(resource, signal))]);
  return Object.fromEntries(await Promise.all(answers));
}

export async function post(path, body = {}) {
  // The browser or a proxy would take these for steps along the path.
  const unfit = path.find((name) => /^\.?$|\.\.|\//.test(name));
  if (unfit !== undefined) {
    throw new Error(`${unfit ? `"${unfit}" is not a name` : "The name is blank"}. A name has ASCII letters, digits and _ - % | only.`);
  }
  try {
    return await request(address(path), { method: "POST", headers: postHeaders, body: JSON.stringify(body) });
  } finally {
    changes.dispatchEvent(new Event("change"));
  }
}

async function request(resource, options) {
  // A redirect comes from the application's sign-in, which only a reload can show.
  const response = await fetch(apiURL(resource), { ...options, cache: "no-store", redirect: "manual" }).catch((cause) => {
    const doubt = options.method === "POST" ? " The change may or may not have been made." : "";
    throw new Error(`The application does not answer.${doubt}${restartAdvice}`, { cause });
  });
  if (response.headers.get("Server") === "mqctl") {
    restartAdvice = " If mqctl web has stopped, start it again and open the new address that it prints.";
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) {
    return answer;
  }
  if (answer?.error && answer.code && !signedOutCodes.includes(answer.code)) {
    throw Object.assign(new Error(answer.error), { code: answer.code, count: answer.count });
  }
  if (response.type === "opaqueredirect" || response.status === 401 || response.status === 403) {
    throw new Error("The application no longer lets you in. Reload the page to sign in again.");
  }
  throw new Error(`The answer, with status ${response.status}, is not the queue's. A proxy may have given it.`);
}
