// The only functions that put data into the page. Each sets text, never markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Skips unchanged text, so that a selection stays and a screen reader does not repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setMessage(element, message) {
  setText(element, message);
  element.hidden = !message;
}

// Reuses the child of each item whose id is still present, which preserves the keyboard focus.
export function renderList(parent, items, { getId, create, update }) {
  const focusedElement = document.activeElement;
  const childrenById = new Map(Array.from(parent.children, (child) => [child.dataset.id, child]));
  const children = items.map((item, index) => {
    const id = String(getId(item, index));
    const child = childrenById.get(id) ?? create(item);
    childrenById.delete(id);
    child.dataset.id = id;
    update?.(child, item, index);
    return child;
  });
  if (children.length === parent.children.length && children.every((child, index) => child === parent.children[index]))
    return;
  parent.replaceChildren(...children);
  if (parent.contains(focusedElement)) focusedElement.focus({ preventScroll: true });
}

// Each of `texts` is one cell. The first `headerCount` cells are headers.
export function renderCells(row, texts, headerCount = 0) {
  renderList(
    row,
    texts.map((text, index) => ({ text, tag: index < headerCount ? "th" : "td" })),
    {
      getId: (_, index) => index,
      create: ({ tag }) => createElement(tag),
      update: (cell, { text }) => setText(cell, text),
    },
  );
}
