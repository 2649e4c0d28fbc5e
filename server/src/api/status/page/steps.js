// A pipeline's steps, in stages. The steps of one stage need nothing from each other, so they run side by side.

import { element, fromTemplate, setText } from "./dom.js";
import { formatNumber, formatSeconds } from "./format.js";

export class Steps {
  #root;
  #findCard;
  #drawnFrom;
  #boxes = [];

  constructor(root, findCard) {
    this.#root = root;
    this.#findCard = findCard;
  }

  draw(steps) {
    this.#root.hidden = !steps.length;
    const drawnFrom = JSON.stringify(steps);
    if (drawnFrom !== this.#drawnFrom) this.#build(steps);
    this.#drawnFrom = drawnFrom;
    steps.forEach(({ model, version }, index) => {
      setText(this.#boxes[index].querySelector(".readings"), readings(this.#findCard(model)?.latest(version)));
    });
  }

  #build(steps) {
    this.#boxes = steps.map((step) => this.#box(step));
    const stages = [];
    stagesOf(steps).forEach((stage, index) => (stages[stage] ??= element("li")).append(this.#boxes[index]));
    this.#root.replaceChildren(...stages);
  }

  #box({ model, version, inputs, outputs }) {
    const box = fromTemplate("step");
    const texts = { button: model, ".version": version === null ? "" : `version ${version}` };
    Object.assign(texts, { ".takes": inputs.join(", "), ".gives": outputs.join(", ") });
    for (const [selector, text] of Object.entries(texts)) setText(box.querySelector(selector), text);
    box.querySelector("button").addEventListener("click", () => this.#findCard(model)?.reveal());
    return box;
  }
}

// Each step comes one stage after the last step that makes one of its inputs. The server refuses cycles.
function stagesOf(steps) {
  const stages = new Map();
  const stageOf = (step) => {
    if (!stages.has(step)) {
      const makers = steps.filter(({ outputs }) => outputs.some((name) => step.inputs.includes(name)));
      stages.set(step, 1 + Math.max(-1, ...makers.filter((maker) => maker !== step).map(stageOf)));
    }
    return stages.get(step);
  };
  return steps.map(stageOf);
}

// These are the step's model's own, so they include its other callers.
function readings({ p50, batch } = {}) {
  const parts = [p50 !== undefined && `p50 ${formatSeconds(p50)}`, batch && `batches of ${formatNumber(batch)}`];
  return parts.filter(Boolean).join(" · ") || "idle";
}
