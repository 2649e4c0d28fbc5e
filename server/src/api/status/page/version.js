// One version of a model: its verdict, its steps, its charts, its signature and its settings.

import { Charts, History } from "./charts.js";
import { fromTemplate, setRows, setState, setText, setTexts } from "./dom.js";
import { formatNumber, formatPercent } from "./format.js";
import { Steps } from "./steps.js";

export class VersionView {
  root = fromTemplate("version");
  history = new History();
  #charts = new Charts(this.#part(".charts"));
  #steps;

  constructor(findCard) {
    this.#steps = new Steps(this.#part(".steps"), findCard);
  }

  record(entry, status) {
    this.entry = entry;
    this.history.add(entry.counters, status);
  }

  // A model's only version has no heading, since its card has one.
  draw({ isAlone, tone }) {
    const { entry } = this;
    this.root.dataset.tone = tone;
    this.#part(".heading").hidden = isAlone;
    setText(this.#part("h3"), entry.version === null ? "Its files" : `Version ${entry.version}`);
    setTexts(this.#part(".labels"), "li", entry.labels);
    setState(this.#part(".state"), stateOf(entry));
    setText(this.#part(".share"), entry.counters ? `${formatPercent(entry.traffic, 2)} of traffic` : "");
    setText(this.#part(".problem"), entry.problem ?? "");
    this.#part(".while-serving").hidden = !entry.counters;
    if (!entry.counters) return;

    setText(this.#part(".batching"), sentence(entry.name, entry.batching));
    this.#part(".verdict").classList.toggle("unmerged", entry.merges === false);
    setText(this.#part(".text"), entry.text ? sentence("It", entry.text) : "");
    setText(this.#part(".rewrites"), (entry.rewrites ?? []).map((rest) => sentence("It", rest)).join(" "));
    this.#steps.draw(entry.steps ?? []);
    this.#charts.draw(this.history, { hasQueue: !entry.steps });
    setText(this.#part(".totals"), totals(entry.counters));
    this.#drawTables(entry);
  }

  #drawTables(entry) {
    const optional = entry.optional_inputs.map((input) => ({ ...input, name: `${input.name} (optional)` }));
    setRows(this.#part(".inputs"), [...entry.inputs, ...optional].map(tensorRow));
    setRows(this.#part(".outputs"), entry.outputs.map(tensorRow));
    setText(this.#part(".source"), entry.steps ? "" : `Loaded from ${entry.source}`);
    const settings = this.#part(".settings table");
    setRows(settings, entry.settings.map(({ name, value, origin }) => [name, value, origin]));
    entry.settings.forEach(({ origin }, index) => {
      settings.tBodies[0].rows[index].classList.toggle("default", origin === "default");
    });
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }
}

export function stateOf({ state, problem }) {
  return state === "serving" && problem ? "outdated" : state;
}

function sentence(subject, rest) {
  return `${subject} ${rest.replace(/\.?$/, ".")}`;
}

function tensorRow({ name, datatype, shape }) {
  return [name, datatype, shape ? `[${shape.join(", ")}]` : "any"];
}

function totals({ requests }) {
  const counts = Object.entries(requests)
    .filter(([outcome, count]) => outcome === "ok" || count > 0)
    .map(([outcome, count]) => `${formatNumber(count)} ${outcome}`);
  return `Requests since loading: ${counts.join(" · ")}`;
}
