// What came back from a request: its status and timings, its answer, and the reply itself.

import { setText } from "./dom.js";
import { formatSeconds } from "./format.js";
import { showJson, showText } from "./json.js";

export class ReplyView {
  #root;

  constructor(root) {
    this.#root = root;
  }

  // `tone` is the class that colours it.
  showOutcome(outcome, tone = "") {
    setText(this.#part(".outcome"), outcome);
    this.#part(".outcome").className = `outcome ${tone}`;
    this.#part(".answer").replaceChildren();
    this.#part(".raw").hidden = true;
  }

  // `readable` makes an element of the parsed reply, if the request was for a task.
  show(reply, text, readable) {
    this.showOutcome(describe(reply), reply.ok ? "good" : "errors");
    const isJson = reply.headers.get("content-type")?.startsWith("application/json");
    (isJson ? showJson : showText)(this.#part(".reply"), text);
    const answer = reply.ok && readable ? answerOf(text, readable) : undefined;
    if (answer) this.#part(".answer").append(answer);
    const raw = this.#part(".raw");
    raw.hidden = false;
    raw.open = !answer;
    raw.querySelector("summary").hidden = !answer;
  }

  #part(selector) {
    return this.#root.querySelector(selector);
  }
}

// A reply that has no readable form, such as one with a NaN, is still shown as it came.
function answerOf(text, readable) {
  try {
    return readable(JSON.parse(text));
  } catch {
    return undefined;
  }
}

function describe({ status, headers }) {
  const size = headers.get("jitney-batch-size");
  const timings = [...(headers.get("server-timing") ?? "").matchAll(/([\w-]+);dur=([\d.]+)/g)];
  const parts = [`HTTP ${status}`, size && `in a batch of ${size}`];
  return [...parts, ...timings.map(([, name, ms]) => `${name} ${formatSeconds(ms / 1000)}`)].filter(Boolean).join(" · ");
}
