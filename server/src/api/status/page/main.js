// Polls the server, with the user's key if it wants one, and keeps one card for each model.

import { ModelCard, setState, setText } from "./model.js";

const POLL_MS = 1000;
const POLL_TIMEOUT_MS = 10_000;
// With more models than this, cards start closed and can be filtered.
const FEW_MODELS = 4;
const KEY_ITEM = "jitney-api-key";

const byId = (id) => document.getElementById(id);
const cards = new Map();
let key = withStorage((storage) => storage.getItem(KEY_ITEM));

// A browser that blocks cookies throws here, and the key then lasts until a reload.
function withStorage(action) {
  try {
    return action(sessionStorage);
  } catch {
    return null;
  }
}

function setKey(value) {
  key = value;
  withStorage((storage) => (key ? storage.setItem(KEY_ITEM, key) : storage.removeItem(KEY_ITEM)));
}

const server = {
  needsKey: false,
  // Built from parts, to leave out any user name and password in the page's address.
  url: (path) => new URL(path, location.origin + location.pathname).href,
  fetch(path, options = {}) {
    const headers = { ...options.headers, ...(key && { "x-api-key": key }) };
    // A redirect would carry the key to wherever it points.
    return fetch(this.url(path), { ...options, headers, cache: "no-store", redirect: "error" });
  },
};

function formatUptime(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

function showPhase(phase, trouble = "") {
  setState(byId("phase"), phase);
  setText(byId("trouble"), trouble);
  byId("models").classList.toggle("stale", phase === "unreachable");
}

function showStatus(status) {
  server.needsKey = status.needs_key;
  showPhase(status.phase);
  const runtime = status.runtime ? ` · ONNX Runtime ${status.runtime}` : "";
  setText(byId("about"), `Version ${status.version}${runtime} · up ${formatUptime(status.uptime_seconds)}`);
  byId("forget-key").hidden = !key;
  showModels(status);
}

function showModels(status) {
  const models = new Map(status.models.map((model) => [`${model.name}/${model.version}`, model]));
  const few = models.size <= FEW_MODELS;
  for (const [id, card] of cards) {
    if (models.has(id)) continue;
    card.root.remove();
    cards.delete(id);
  }
  let next = byId("models").firstElementChild;
  for (const [id, model] of models) {
    if (!cards.has(id)) cards.set(id, new ModelCard(server, few));
    const card = cards.get(id);
    // Moving a card takes the focus out of it, so one that is in place is left alone.
    if (card.root === next) next = next.nextElementSibling;
    else byId("models").insertBefore(card.root, next);
    card.update(model, status);
  }
  byId("filter").hidden = few && !byId("filter").value;
  applyFilter();
}

function applyFilter() {
  const wanted = byId("filter").value.trim().toLowerCase();
  for (const card of cards.values()) card.root.hidden = !card.model.name.toLowerCase().includes(wanted);
  byId("no-models").hidden = [...cards.values()].some((card) => !card.root.hidden);
}

// Polling waits for the answer, so that a locked page does not fill the server's log with 401s.
async function askForKey() {
  showPhase("locked", key ? "The server did not accept that key." : "");
  setKey(null);
  cards.clear();
  byId("models").replaceChildren();
  setText(byId("about"), "");
  for (const id of ["forget-key", "filter", "no-models"]) byId(id).hidden = true;

  const form = byId("unlock");
  form.hidden = false;
  byId("key").focus();
  const submit = await nextEvent(form, "submit");
  submit.preventDefault();
  setKey(byId("key").value.trim());
  form.reset();
  form.hidden = true;
}

async function poll() {
  const reply = await server.fetch("status.json", { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
  if (reply.status === 401) return askForKey();
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  showStatus(await reply.json());
  await pause();
}

// Counted from the reply, so that a slow poll is not followed by a sample too short to mean anything.
function pause() {
  return new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

function nextEvent(target, name) {
  return new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));
}

byId("filter").addEventListener("input", applyFilter);
byId("forget-key").addEventListener("click", () => {
  setKey(null);
  location.reload();
});

for (;;) {
  while (document.hidden) await nextEvent(document, "visibilitychange");
  try {
    await poll();
  } catch (error) {
    showPhase("unreachable", `No status from the server (${error.message}). Trying again.`);
    await pause();
  }
}
