// The form for a model's task: what it asks for, the request that it makes, and its answer in a readable form.

import { element, fromTemplate } from "./dom.js";
import { formatNumber } from "./format.js";
import { appendFolded } from "./json.js";

const ROWS = { first: 5, more: 100 };
const MOST_BARS = 1024;

// `fields` are the classes of the form's parts that the task uses.
export const TASKS = {
  embed: { title: "Text", fields: ["sentence"], route: "embed", body: sentence, show: vector },
  classify: { title: "Text", fields: ["sentence"], route: "predict", body: sentence, show: labels },
  rerank: { title: "Query", fields: ["query", "documents"], route: "rerank", body: query, show: ranking },
  embed_image: { title: "Picture", fields: ["picture"], route: "embed", body: picture, show: vector },
  classify_image: { title: "Picture", fields: ["picture"], route: "predict", body: picture, show: labels },
};

function sentence(fields) {
  return JSON.stringify({ inputs: fields.sentence.value });
}

function query(fields) {
  const texts = fields.documents.value.split("\n").filter((line) => line.trim());
  return JSON.stringify({ query: fields.query.value, texts });
}

function picture(fields) {
  // Until a file is chosen, the `curl` line still needs a name to show.
  return fields.picture.files[0] ?? new File([], "picture.jpg");
}

function labels(reply) {
  const scores = reply.flat().toSorted((a, b) => b.score - a.score);
  return scoreList(scores.map(({ label, score }) => [label, score]));
}

function ranking(reply, body) {
  const { texts } = JSON.parse(body);
  return scoreList(reply.map(({ index, score }) => [texts[index], score]));
}

// A score outside 0 to 1 is no probability, so it gets no bar.
function scoreList(rows) {
  const areShares = rows.every(([, score]) => score >= 0 && score <= 1);
  const row = ([name, score]) => {
    const item = element("li", "", element("span", "name", name), element("span", "score", score.toFixed(4)));
    if (areShares) item.appendChild(element("div", "bar")).style.setProperty("--share", score);
    return item;
  };
  const list = element("ol", "scores");
  appendFolded(list, rows.length, ROWS, "", (into, from, to) => into.append(...rows.slice(from, to).map(row)));
  return list;
}

function vector(reply) {
  const values = reply.flat();
  const drawn = values.slice(0, MOST_BARS);
  const largest = Math.max(...drawn.map(Math.abs)) || 1;
  const figure = fromTemplate("vector");
  const bars = drawn.map((value, index) => `M${index},0v${(-value / largest).toFixed(3)}h0.8V0z`);
  figure.querySelector("svg").setAttribute("viewBox", `0 -1 ${drawn.length} 2`);
  figure.querySelector("path").setAttribute("d", bars.join(""));
  const length = Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  figure.querySelector("figcaption").textContent =
    `${formatNumber(values.length)} dimensions · length ${length.toFixed(3)}`;
  return figure;
}
