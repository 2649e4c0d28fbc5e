// Turns a model's running totals into the last minute of samples, and draws them.

import { fromTemplate } from "./dom.js";
import { formatNumber, formatSeconds } from "./format.js";

const WINDOW_SECONDS = 60;
// Polls further apart than this give no reading, rather than one long average.
const LONGEST_AVERAGE_SECONDS = 12;
// No line joins samples that are further apart than this, as they are when the server was paused.
const GAP_SECONDS = 4;

// Each series is a sample's field, which is also its CSS class, and a label.
const CHARTS = [
  { title: "Requests/s", format: formatNumber, series: { ok: "ok", errors: "errors" } },
  { title: "Latency", format: formatSeconds, series: { p50: "p50", p99: "p99" } },
  { title: "Batch size", format: formatNumber, series: { batch: "mean rows" }, needsQueue: true },
  { title: "Queue depth", format: formatNumber, series: { queued: "rows waiting" }, needsQueue: true },
];

export class History {
  // A field is undefined when there was nothing to measure.
  samples = [];
  #before;

  get latest() {
    return this.samples.at(-1);
  }

  // Without counters, it leaves a gap.
  add(counters, status) {
    const time = Date.now() / 1000;
    const after = counters && { ...counters, uptime: status.uptime_seconds };
    const sample = { time, queued: after?.queued_rows ?? undefined };
    if (follows(this.#before, after)) {
      Object.assign(sample, difference(this.#before, after, status.latency_bounds_seconds));
    }
    this.#before = after;
    this.samples = [...this.samples.filter((old) => time - old.time <= WINDOW_SECONDS), sample];
  }
}

// False across a restart or a reload, where the totals begin again.
function follows(before, after) {
  if (!before || !after) return false;
  const seconds = after.uptime - before.uptime;
  const grew = Object.entries(after.requests).every(([outcome, count]) => count >= before.requests[outcome]);
  return seconds > 0 && seconds <= LONGEST_AVERAGE_SECONDS && grew && after.runs >= before.runs;
}

function difference(before, after, bounds) {
  const growth = (read) => read(after) - read(before);
  const seconds = growth((at) => at.uptime);
  const all = growth((at) => Object.values(at.requests).reduce((sum, count) => sum + count));
  const ok = growth((at) => at.requests.ok);
  const runs = growth((at) => at.runs);
  const timed = growth((at) => at.latency_count);
  const counts = bounds.map((_, index) => growth((at) => at.latency_counts[index]));
  return {
    ok: ok / seconds,
    errors: (all - ok) / seconds,
    p50: timed > 0 ? valueAtRank(0.5 * timed, counts, bounds) : undefined,
    p99: timed > 0 ? valueAtRank(0.99 * timed, counts, bounds) : undefined,
    batch: runs > 0 ? growth((at) => at.run_rows) / runs : undefined,
  };
}

// Interpolates within a bucket as `histogram_quantile` does, so that the page agrees with Prometheus.
function valueAtRank(rank, cumulative, bounds) {
  const bucket = cumulative.findIndex((count) => count >= rank);
  if (bucket < 0) return bounds.at(-1);
  const [low, below] = [bounds[bucket - 1] ?? 0, cumulative[bucket - 1] ?? 0];
  return low + ((bounds[bucket] - low) * (rank - below)) / (cumulative[bucket] - below);
}

export class Charts {
  #charts = CHARTS.map((kind) => new Chart(kind));

  constructor(root) {
    root.append(...this.#charts.map((chart) => chart.root));
  }

  draw(history, { hasQueue }) {
    this.#charts.forEach((chart, index) => {
      chart.root.hidden = Boolean(CHARTS[index].needsQueue) && !hasQueue;
      chart.draw(history);
    });
  }
}

class Chart {
  root = fromTemplate("chart");
  #format;
  #series;

  constructor({ title, format, series }) {
    const svg = this.root.querySelector("svg");
    this.root.querySelector("figcaption").textContent = title;
    svg.setAttribute("aria-label", `${title} over the last minute`);
    this.#format = format;
    this.#series = Object.entries(series).map(([field, label]) => {
      const reading = fromTemplate("reading");
      reading.className = field;
      reading.querySelector("dt").textContent = label;
      this.root.querySelector("dl").append(reading);
      const [area, line] = ["area", "line"].map((kind) => {
        const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
        path.classList.add(kind, field);
        return path;
      });
      return { field, area, line, value: reading.querySelector("dd") };
    });
  }

  draw({ samples, latest }) {
    const values = this.#series.flatMap(({ field }) => samples.map((sample) => sample[field] ?? 0));
    const ceiling = roundUp(Math.max(...values) || 1);
    this.root.querySelector(".ceiling").textContent = this.#format(ceiling);
    for (const { field, area, line, value } of this.#series) {
      value.textContent = latest[field] === undefined ? "–" : this.#format(latest[field]);
      const x = (sample) => (100 - (100 * (latest.time - sample.time)) / WINDOW_SECONDS).toFixed(1);
      const y = (sample) => (100 - (100 * sample[field]) / ceiling).toFixed(1);
      const points = (stretch) => stretch.map((sample) => `${x(sample)},${y(sample)}`).join(" ");
      // Errors are drawn only once there are some, so that red always means something.
      const quiet = field === "errors" && !samples.some((sample) => sample.errors > 0);
      const stretches = quiet ? [] : unbrokenStretches(samples, field);
      // `h0` makes a dot of a lone sample.
      line.setAttribute("d", stretches.map((stretch) => `M${points(stretch)}h0`).join(""));
      area.setAttribute("d", stretches.map((it) => `M${x(it[0])},100 ${points(it)}V100z`).join(""));
    }
  }
}

function unbrokenStretches(samples, field) {
  const stretches = [];
  samples.forEach((sample, index) => {
    if (sample[field] === undefined) return;
    const before = samples[index - 1];
    if (before?.[field] === undefined || sample.time - before.time > GAP_SECONDS) stretches.push([]);
    stretches.at(-1).push(sample);
  });
  return stretches;
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
