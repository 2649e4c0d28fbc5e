// Changes to the page. Each touches only what differs, so selections and typing survive a poll.
// Text is never parsed as markup.

// A model vanishes for a moment when the server restarts, so this many are kept in case they return.
const MOST_DEPARTED = 32;

export function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setState(element, state) {
  setText(element, state);
  element.dataset.state = state;
}

// Gives `parent` one child for each text.
export function setTexts(parent, tag, texts) {
  while (parent.children.length > texts.length) parent.lastElementChild.remove();
  texts.forEach((text, index) => setText(parent.children[index] ?? parent.appendChild(element(tag)), text));
}

export function setRows(table, rows) {
  const body = table.tBodies[0];
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((cells, index) => setTexts(body.rows[index] ?? body.insertRow(), "td", cells));
}

// Keeps one view for each key, as the children of `parent`. A view has a `root`.
export class Views {
  shown = new Map();
  #departed = new Map();
  #parent;

  constructor(parent) {
    this.#parent = parent;
  }

  show(keys, create) {
    const before = this.shown;
    this.shown = new Map(keys.map((key) => [key, before.get(key) ?? this.#departed.get(key) ?? create(key)]));
    for (const [key, view] of before) {
      if (this.shown.has(key)) continue;
      view.root.remove();
      this.#departed.set(key, view);
    }
    for (const key of this.#departed.keys()) if (this.shown.has(key)) this.#departed.delete(key);
    for (const key of [...this.#departed.keys()].slice(0, -MOST_DEPARTED)) this.#departed.delete(key);

    let next = this.#parent.firstElementChild;
    for (const { root } of this.shown.values()) {
      // Moving an element takes the focus out of it, so one that is in place is left alone.
      if (root === next) next = next.nextElementSibling;
      else this.#parent.insertBefore(root, next);
    }
  }
}
