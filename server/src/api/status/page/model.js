// One model's card. An update touches only what has changed, so selections and typing survive it.

import { Charts, History, formatNumber } from "./charts.js";
import { RequestPanel } from "./request.js";

export class ModelCard {
  root = document.getElementById("model").content.firstElementChild.cloneNode(true);
  #history = new History();
  #charts = new Charts(this.#part(".charts"));
  #request;

  constructor(server, open) {
    this.#request = new RequestPanel(this.#part(".request"), server);
    this.root.open = open;
    this.root.addEventListener("toggle", () => this.#showBody());
  }

  update(model, status) {
    this.model = model;
    this.#history.add(model.counters, status);
    setText(this.#part("h2"), model.name);
    setText(this.#part(".version"), model.version === null ? "" : `version ${model.version}`);
    setState(this.#part(".state"), model.state === "serving" && model.problem ? "outdated" : model.state);
    setText(this.#part(".pulse"), pulse(this.#history.latest));
    this.#showBody();
  }

  // A closed card only keeps its history, which makes a hundred of them cheap.
  #showBody() {
    if (!this.root.open) return;
    const { model } = this;
    setText(this.#part(".problem"), model.problem ?? "");
    this.#part(".while-serving").hidden = !model.counters;
    if (!model.counters) return;

    setText(this.#part(".batching"), sentence(model.name, model.batching));
    this.#part(".verdict").classList.toggle("unmerged", !model.merges);
    setText(this.#part(".text"), model.text ? sentence("It", model.text) : "");
    setText(this.#part(".rewrites"), model.rewrites.map((rest) => sentence("It", rest)).join(" "));
    this.#charts.draw(this.#history);
    setText(this.#part(".totals"), totals(model.counters));

    const optional = model.optional_inputs.map((input) => ({ ...input, name: `${input.name} (optional)` }));
    setRows(this.#part(".inputs"), [...model.inputs, ...optional].map(tensorRow));
    setRows(this.#part(".outputs"), model.outputs.map(tensorRow));
    setText(this.#part(".source"), `Loaded from ${model.source}`);
    const settings = this.#part(".settings table");
    setRows(settings, model.settings.map(({ name, value, origin }) => [name, value, origin]));
    model.settings.forEach(({ origin }, index) => {
      settings.tBodies[0].rows[index].classList.toggle("default", origin === "default");
    });
    this.#request.update(model.example);
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setState(element, state) {
  setText(element, state);
  element.dataset.state = state;
}

function setRows(table, rows) {
  const body = table.tBodies[0];
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((cells, index) => {
    const row = body.rows[index] ?? body.insertRow();
    cells.forEach((text, column) => setText(row.cells[column] ?? row.insertCell(), text));
  });
}

function pulse({ ok, errors }) {
  if (ok === undefined) return "";
  const rate = `${formatNumber(ok + errors)} requests/s`;
  return errors > 0 ? `${rate} · ${formatNumber(errors)} errors/s` : rate;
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
    .map(([outcome, count]) => `${count.toLocaleString("en")} ${outcome}`);
  return `Requests since loading: ${counts.join(" · ")}`;
}
