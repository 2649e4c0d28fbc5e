// Shows JSON indented, with long arrays and strings folded.
// `JSON.parse` would round 64-bit integers and refuse NaN, so each value keeps the text that it came as.

import { element } from "./dom.js";
import { formatNumber } from "./format.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}"]+/g;
// How much shows at first, and how much more with each click. Laying out megabytes freezes a tab for seconds.
const VALUES = { first: 12, more: 1000 };
const CONTAINERS = { first: 6, more: 50 };
const CHARACTERS = { first: 1000, more: 20_000 };

export function showJson(parent, text) {
  const tokens = (text.match(TOKEN) ?? []).values();
  parent.replaceChildren();
  appendValue(parent, parse(tokens.next().value ?? "", tokens), "");
}

export function showText(parent, text) {
  parent.replaceChildren();
  appendText(parent, text);
}

// Gives an array, a `Map` for an object, or the text of any other value.
function parse(token, tokens) {
  if (token !== "[" && token !== "{") return token;
  const items = [];
  for (let next; (next = tokens.next().value) && next !== "]" && next !== "}"; ) items.push(parse(next, tokens));
  if (token === "[") return items;
  const fields = new Map();
  for (let at = 0; at + 1 < items.length; at += 2) fields.set(items[at], items[at + 1]);
  return fields;
}

function appendValue(parent, value, indent) {
  if (typeof value === "string") {
    const text = parent.appendChild(element("span", value.startsWith('"') ? "string" : "number"));
    return appendText(text, value);
  }
  const isObject = value instanceof Map;
  const items = isObject ? [...value] : value;
  const fitsOnALine = !items.length || (!isObject && items.every((item) => typeof item === "string"));
  const inner = `${indent}  `;
  const appendItem = (into, index) => {
    const separator = fitsOnALine ? (index ? " " : "") : `\n${inner}`;
    into.append(index ? `,${separator}` : separator);
    if (isObject) into.append(element("span", "key", items[index][0]), ": ");
    appendValue(into, isObject ? items[index][1] : items[index], inner);
  };
  const appendItems = (into, from, to) => {
    for (let index = from; index < to; index++) appendItem(into, index);
  };
  parent.append(isObject ? "{" : "[");
  appendFolded(parent, items.length, fitsOnALine || isObject ? VALUES : CONTAINERS, "", appendItems);
  parent.append(fitsOnALine ? "" : `\n${indent}`, isObject ? "}" : "]");
}

function appendText(parent, text) {
  appendFolded(parent, text.length, CHARACTERS, " characters", (into, from, to) => into.append(text.slice(from, to)));
}

// Shows the first of `count` things, and then a button for the others.
export function appendFolded(parent, count, { first, more }, unit, appendRange) {
  let shown = Math.min(count, first);
  appendRange(parent, 0, shown);
  if (shown === count) return;
  const label = () => `… ${formatNumber(count - shown)} more${unit}`;
  const button = parent.appendChild(element("button", "fold", label()));
  button.type = "button";
  button.addEventListener("click", () => {
    const [fragment, from] = [new DocumentFragment(), shown];
    shown = Math.min(count, shown + more);
    appendRange(fragment, from, shown);
    button.before(fragment);
    if (shown === count) button.remove();
    else button.textContent = label();
  });
}
