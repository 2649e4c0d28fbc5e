// A model's example request, as a `curl` line and as a form.

// Laying out megabytes of text freezes a tab for seconds.
const LONGEST_SHOWN = 20_000;

export class RequestPanel {
  #root;
  #server;
  #example;
  // The example's body once it has been asked for, as a promise of its text.
  #body;

  constructor(root, server) {
    this.#root = root;
    this.#server = server;
    root.addEventListener("toggle", () => this.#fill());
    this.#part(".copy").addEventListener("click", () => this.#copy());
    this.#part("form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#send();
    });
  }

  update(example) {
    const line = curlLine(example, this.#server);
    if (line === this.#part(".curl").textContent) return;
    this.#part(".curl").textContent = line;
    this.#example = example;
    this.#fill();
  }

  async #fill() {
    this.#body = undefined;
    if (!this.#root.open) return;
    const editor = this.#part("textarea");
    try {
      const body = await this.#exampleBody();
      const fits = body.length <= LONGEST_SHOWN;
      // This sets the text only while the user has not typed any.
      editor.defaultValue = fits ? body : "";
      editor.placeholder = body
        ? `Leave this empty to send the example, which has ${body.length.toLocaleString("en")} characters.`
        : "This model has no example. Write a request here.";
    } catch (error) {
      editor.placeholder = `The example did not load (${error.message}).`;
    }
  }

  #exampleBody() {
    this.#body ??= loadBody(this.#example, this.#server).catch((error) => {
      this.#body = undefined;
      throw error;
    });
    return this.#body;
  }

  async #send() {
    const button = this.#part("form button");
    // `disabled` would take the keyboard's focus away.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    this.#showReply("Sending…");
    try {
      const body = this.#part("textarea").value || (await this.#exampleBody());
      const headers = { "content-type": "application/json" };
      const reply = await this.#server.fetch(this.#example.path, { method: "POST", headers, body });
      // Shown as it came: parsing would round 64-bit integers, and refuse NaN.
      this.#showReply(describe(reply), cut(await reply.text()), !reply.ok);
    } catch (error) {
      this.#showReply(`No reply (${error.message}).`, "", true);
    } finally {
      button.ariaDisabled = null;
    }
  }

  #showReply(outcome, text = "", failed = false) {
    this.#part(".outcome").textContent = outcome;
    this.#part(".outcome").classList.toggle("errors", failed);
    this.#part(".reply").textContent = text;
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

function curlLine({ path, body, body_path }, server) {
  const curl = server.needsKey ? 'curl -H "x-api-key: $JITNEY_API_KEY"' : "curl";
  const post = `${curl} ${quote(server.url(path))} -d`;
  if (body) return `${post} ${quote(body)}`;
  if (body_path) return `${curl} -s ${quote(server.url(body_path))} | ${post} @-`;
  return `${post} @request.json`;
}

function quote(word) {
  return /^[\w%./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

async function loadBody({ body, body_path }, server) {
  if (body || !body_path) return body ?? "";
  const reply = await server.fetch(body_path);
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  return reply.text();
}

function describe({ status, headers }) {
  const size = headers.get("jitney-batch-size");
  const timings = [...(headers.get("server-timing") ?? "").matchAll(/([\w-]+);dur=([\d.]+)/g)];
  const parts = [`HTTP ${status}`, size && `in a batch of ${size}`];
  return [...parts, ...timings.map(([, name, ms]) => `${name} ${ms} ms`)].filter(Boolean).join(" · ");
}

function cut(text) {
  const more = text.length - LONGEST_SHOWN;
  if (more <= 0) return text;
  return `${text.slice(0, LONGEST_SHOWN)}\n… and ${more.toLocaleString("en")} more characters`;
}
