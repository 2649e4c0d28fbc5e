// Polls the server, with the user's key if it wants one, and keeps one card for each model.

import { Views, setState, setText } from "./dom.js";
import { formatPercent, formatUptime } from "./format.js";
import { ModelCard } from "./model.js";

const POLL_MS = 1000;
const POLL_TIMEOUT_MS = 10_000;
// With more models than this, cards start closed and can be filtered.
const FEW_MODELS = 4;
// The alert `JitneyNearCapacity` has the same threshold.
const NEAR_CAPACITY = 0.85;
const KEY_ITEM = "jitney-api-key";

const byId = (id) => document.getElementById(id);
const cards = new Views(byId("models"));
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

function showPhase(phase, trouble = "") {
  setState(byId("phase"), phase);
  setText(byId("trouble"), trouble);
  byId("models").classList.toggle("stale", phase === "unreachable");
  byId("saturation").hidden = phase === "unreachable" || phase === "locked";
}

function showStatus(status) {
  server.needsKey = status.needs_key;
  showPhase(status.phase);
  const runtime = status.runtime ? ` · ONNX Runtime ${status.runtime}` : "";
  setText(byId("about"), `Version ${status.version}${runtime} · up ${formatUptime(status.uptime_seconds)}`);
  byId("forget-key").hidden = !key;
  showSaturation(status.saturation);
  showModels(status);
}

function showSaturation(share) {
  const gauge = byId("saturation");
  gauge.style.setProperty("--share", share);
  gauge.classList.toggle("near-capacity", share > NEAR_CAPACITY);
  setText(gauge.querySelector(".figure"), `${formatPercent(share)} of capacity`);
}

function showModels(status) {
  const models = Map.groupBy(status.models, (entry) => entry.name);
  const few = models.size <= FEW_MODELS;
  const findCard = (name) => cards.shown.get(name);
  cards.show([...models.keys()], (name) => new ModelCard(name, { server, open: few, findCard }));
  // A pipeline shows its steps' readings, so all are recorded before any is drawn.
  for (const [name, card] of cards.shown) card.record(models.get(name), status);
  for (const card of cards.shown.values()) card.draw();
  byId("filter").hidden = few && !byId("filter").value;
  applyFilter();
}

function showOutage(error) {
  showPhase("unreachable", `No status from the server (${error.message}). Trying again.`);
  for (const card of cards.shown.values()) card.recordOutage();
  for (const card of cards.shown.values()) card.draw();
}

function applyFilter() {
  const wanted = byId("filter").value.trim().toLowerCase();
  for (const [name, card] of cards.shown) card.root.hidden = !name.toLowerCase().includes(wanted);
  byId("no-models").hidden = [...cards.shown.values()].some((card) => !card.root.hidden);
}

// Until a key is given, the page watches one of its own files, so that it does not fill the server's log with 401s.
async function askForKey() {
  showPhase("locked", key ? "The server did not accept that key." : "");
  setKey(null);
  cards.show([]);
  setText(byId("about"), "");
  for (const id of ["forget-key", "filter", "no-models"]) byId(id).hidden = true;

  byId("unlock").hidden = false;
  byId("key").focus();
  const submitted = nextEvent(byId("unlock"), "submit");
  try {
    while (!(await Promise.race([submitted, pause().then(checkServer)])));
  } finally {
    byId("unlock").hidden = true;
  }
}

async function checkServer() {
  const reply = await server.fetch("status/main.js", { method: "HEAD", signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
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
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  event.target.reset();
});
byId("forget-key").addEventListener("click", () => {
  setKey(null);
  location.reload();
});

for (;;) {
  while (document.hidden) await nextEvent(document, "visibilitychange");
  try {
    await poll();
  } catch (error) {
    showOutage(error);
    await pause();
  }
}
