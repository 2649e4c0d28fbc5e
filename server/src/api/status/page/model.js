// One model's card: how its traffic is split, each of its versions, and its form.

import { Views, element, fromTemplate, setState, setText, setTexts } from "./dom.js";
import { formatNumber, formatPercent } from "./format.js";
import { RequestPanel } from "./request.js";
import { VersionView, stateOf } from "./version.js";

// The style sheet has this many colours for versions.
const TONES = 4;
const PLATFORMS = { onnxruntime_onnx: "ONNX", python: "Python", ensemble: "pipeline" };

export class ModelCard {
  root = fromTemplate("model");
  #versions = new Views(this.#part(".versions"));
  #shares = new Views(this.#part(".split"));
  #request;
  #findCard;

  constructor(name, { server, open, findCard }) {
    this.#request = new RequestPanel(this.#part(".request"), server);
    this.#findCard = findCard;
    setText(this.#part("h2"), name);
    this.root.open = open;
    this.root.addEventListener("toggle", () => this.draw());
  }

  get #views() {
    return [...this.#versions.shown.values()];
  }

  // Each entry is one version's. The newest comes first.
  record(entries, status) {
    const byVersion = new Map(entries.map((entry) => [entry.version, entry]));
    const versions = [...byVersion.keys()].sort((a, b) => b - a);
    this.#versions.show(versions, () => new VersionView(this.#findCard));
    for (const [version, view] of this.#versions.shown) view.record(byVersion.get(version), status);
  }

  recordOutage() {
    for (const view of this.#views) view.history.add(undefined);
  }

  // The newest readings of a version, for a pipeline that uses it. With none named, it is the one with the most traffic.
  latest(version) {
    const main = this.#views.reduce((a, b) => (b.entry.traffic > a.entry.traffic ? b : a));
    return (this.#versions.shown.get(version) ?? main).history.latest;
  }

  reveal() {
    this.root.hidden = false;
    this.root.open = true;
    this.#part("summary").focus({ preventScroll: true });
    this.root.scrollIntoView();
  }

  draw() {
    const views = this.#views;
    const entries = views.map((view) => view.entry);
    const serving = entries.filter((entry) => entry.counters);
    const [only] = entries.length === 1 ? entries : [];
    const version = only ? (only.version === null ? "" : `version ${only.version}`) : `${entries.length} versions`;
    setText(this.#part("summary .version"), version);
    setTexts(this.#part("summary .labels"), "li", only?.labels ?? []);
    setText(this.#part("summary .kind"), PLATFORMS[serving[0]?.platform] ?? "");
    setState(this.#part("summary .state"), overallState(entries));
    setText(this.#part("summary .pulse"), pulse(views.map((view) => view.history.latest)));
    // A closed card only keeps its history, which makes a hundred of them cheap.
    if (!this.root.open) return;

    views.forEach((view, index) => view.draw({ isAlone: Boolean(only), tone: index % TONES }));
    this.#drawSplit(entries);
    this.#request.update(serving);
  }

  #drawSplit(entries) {
    const sharing = entries.filter((entry) => entry.traffic > 0);
    this.#part(".split").hidden = sharing.length < 2;
    this.#shares.show(sharing.map((entry) => entry.version), () => ({ root: element("li") }));
    for (const entry of sharing) {
      const { root } = this.#shares.shown.get(entry.version);
      root.dataset.tone = entries.indexOf(entry) % TONES;
      root.style.flexGrow = entry.traffic * 1000;
      root.title = root.ariaLabel = `version ${entry.version}: ${formatPercent(entry.traffic, 2)}`;
    }
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }
}

// A closed card must not hide a version that has failed.
function overallState(entries) {
  const states = entries.map(stateOf);
  if (!states.includes("serving")) return states.includes("outdated") ? "outdated" : states[0];
  return states.includes("failed") || states.includes("outdated") ? "outdated" : "serving";
}

function pulse(samples) {
  const measured = samples.filter(({ ok }) => ok !== undefined);
  if (!measured.length) return "";
  const [ok, errors] = ["ok", "errors"].map((field) => measured.reduce((sum, it) => sum + it[field], 0));
  const rate = `${formatNumber(ok + errors)} requests/s`;
  return errors > 0 ? `${rate} · ${formatNumber(errors)} errors/s` : rate;
}
