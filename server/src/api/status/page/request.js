// A model's form, which sends plain input to its task or a raw request, and the same request as a `curl` line.
// It outlives the model's versions, so what the user has typed does too.

import { setText, setTexts } from "./dom.js";
import { formatNumber } from "./format.js";
import { ReplyView } from "./reply.js";
import { TASKS } from "./tasks.js";

// Laying out megabytes of text freezes a tab for seconds.
const LONGEST_SHOWN = 20_000;
// A little over the default `request_timeout`, so that a server that can explain a delay gets to do so.
const TIMEOUT_SECONDS = 35;

export class RequestPanel {
  #root;
  #server;
  #form;
  #reply;
  #versions = [];
  // The example that the editor holds, as JSON, and its body once that has loaded.
  #filledFrom;
  #exampleBody;
  // Aborts the request that is on its way.
  #sending;

  constructor(root, server) {
    this.#root = root;
    this.#server = server;
    this.#form = this.#part("form");
    this.#reply = new ReplyView(this.#part(".result"));
    root.addEventListener("toggle", () => this.#show());
    this.#form.addEventListener("input", () => this.#show());
    this.#fields.picture.addEventListener("change", () => this.#preview());
    this.#part(".copy").addEventListener("click", () => this.#copy());
    this.#part(".cancel").addEventListener("click", () => this.#sending?.abort("Cancelled."));
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#send();
    });
  }

  // While no version serves, as during a restart, the form stays as it was.
  update(versions) {
    if (versions.length) this.#versions = versions;
    this.#root.hidden = !this.#versions.length;
    this.#show();
  }

  get #fields() {
    return this.#form.elements;
  }

  get #version() {
    return this.#versions.find(({ version }) => String(version) === this.#fields.version.value);
  }

  // The task that the form is showing, if it is not showing the raw request.
  get #task() {
    return this.#fields.mode.value === "task" ? TASKS[this.#version.task] : undefined;
  }

  #show() {
    if (!this.#root.open || this.#root.hidden) return;
    this.#showVersions();
    const [offered, task] = [TASKS[this.#version.task], this.#task];
    this.#part(".modes").hidden = !offered;
    setText(this.#part(".task-title"), offered?.title ?? "");
    for (const field of this.#root.querySelectorAll(".field")) {
      field.hidden = !(task?.fields ?? ["body"]).some((name) => field.classList.contains(name));
      // A hidden field must not stop the form with its `required`.
      field.querySelector("input, textarea").disabled = field.hidden;
    }
    const request = task ? this.#taskRequest(task) : { ...this.#version.example, ...this.#edit() };
    setText(this.#part(".curl"), curlLine(request, this.#server));
    if (!task) this.#fill();
  }

  #showVersions() {
    const select = this.#fields.version;
    const chosen = this.#version ?? this.#versions.reduce((a, b) => (a.traffic > b.traffic ? a : b));
    setTexts(select, "option", this.#versions.map(({ version }) => String(version)));
    if (select.value !== String(chosen.version)) select.value = chosen.version;
    this.#part(".which-version").hidden = this.#versions.length < 2;
  }

  #taskRequest({ route, body }) {
    const { name, version } = this.#version;
    const pinned = this.#versions.length < 2 ? "" : `/versions/${version}`;
    return { path: `models/${encodeURIComponent(name)}${pinned}/${route}`, body: body(this.#fields) };
  }

  #edit() {
    const { value, defaultValue } = this.#fields.body;
    return value && value !== defaultValue ? { body: value } : {};
  }

  async #fill() {
    const example = JSON.stringify(this.#version.example);
    if (example === this.#filledFrom) return;
    [this.#filledFrom, this.#exampleBody] = [example, undefined];
    const editor = this.#fields.body;
    try {
      const body = await loadBody(this.#version.example, this.#server);
      if (example !== this.#filledFrom) return;
      this.#exampleBody = body;
      // This sets the text only while the user has not typed any.
      editor.defaultValue = body.length <= LONGEST_SHOWN ? body : "";
      editor.placeholder = body
        ? `Leave this empty to send the example, which has ${formatNumber(body.length)} characters.`
        : "This model has no example. Write a request here.";
    } catch (error) {
      editor.placeholder = `The example did not load (${error.message}).`;
    }
  }

  async #send() {
    if (this.#sending) return;
    const sending = new AbortController();
    const timer = setTimeout(() => sending.abort(`No reply in ${TIMEOUT_SECONDS} s.`), TIMEOUT_SECONDS * 1000);
    this.#setSending(sending);
    this.#reply.showOutcome("Sending…");
    try {
      const [task, { signal }] = [this.#task, sending];
      const { path, body } = task ? this.#taskRequest(task) : await this.#rawRequest(signal);
      const headers = body instanceof File ? {} : { "content-type": "application/json" };
      const reply = await this.#server.fetch(path, { method: "POST", headers, body, signal });
      this.#reply.show(reply, await reply.text(), task && ((parsed) => task.show(parsed, body)));
    } catch (error) {
      this.#reply.showOutcome(sending.signal.reason ?? `No reply (${error.message}).`, "errors");
    } finally {
      clearTimeout(timer);
      this.#setSending(undefined);
    }
  }

  async #rawRequest(signal) {
    const { example } = this.#version;
    const body = this.#fields.body.value || this.#exampleBody || (await loadBody(example, this.#server, signal));
    return { path: example.path, body };
  }

  #setSending(sending) {
    const [send, cancel] = [this.#part(".send"), this.#part(".cancel")];
    this.#sending = sending;
    // `disabled` would take the keyboard's focus away.
    send.ariaDisabled = sending ? "true" : null;
    if (document.activeElement === cancel) send.focus();
    cancel.hidden = !sending;
  }

  #preview() {
    const [file] = this.#fields.picture.files;
    const image = this.#part(".picture .preview");
    setText(this.#part(".picture .file-name"), file?.name ?? "");
    image.replaceChildren();
    // A file that is no picture has no preview, and the server says what is wrong with it.
    if (file) createImageBitmap(file).then((bitmap) => image.replaceChildren(canvasOf(bitmap)), () => {});
  }

  // `navigator.clipboard` is missing on plain HTTP, which is how most servers are reached.
  #copy() {
    const button = this.#part(".copy");
    getSelection().selectAllChildren(this.#part(".curl"));
    if (!document.execCommand("copy")) return;
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }

  #part(selector) {
    return this.#root.querySelector(selector);
  }
}

function canvasOf(bitmap) {
  const canvas = Object.assign(document.createElement("canvas"), { width: bitmap.width, height: bitmap.height });
  canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
  return canvas;
}

function curlLine({ path, body, body_path }, server) {
  const curl = server.needsKey ? 'curl -H "x-api-key: $JITNEY_API_KEY"' : "curl";
  const post = `${curl} ${quote(server.url(path))}`;
  if (body instanceof File) return `${post} --data-binary @${quote(body.name)}`;
  if (body) return `${post} -d ${quote(body)}`;
  if (body_path) return `${curl} -s ${quote(server.url(body_path))} | ${post} -d @-`;
  return `${post} -d @request.json`;
}

function quote(word) {
  return /^[\w%./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

async function loadBody({ body, body_path }, server, signal) {
  if (body || !body_path) return body ?? "";
  const reply = await server.fetch(body_path, { signal });
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  return reply.text();
}
