// What the parsers produce: a tree of plain nodes and strings, which `patch` brings into the page.

import { h } from "../dom.js";

export const node = (tag, children = [], attributes = {}) => ({ tag, children, attributes });
/** A leaf whose element `make` builds. */
export const widget = (make) => ({ ...node(make), make });

function create(item) {
  if (typeof item === "string") return document.createTextNode(item);
  if (item.make) return item.make();
  const element = h(item.tag, item.attributes);
  patch(element, [], item.children);
  return element;
}

function update(target, old, item) {
  if (old.tag !== item.tag || JSON.stringify(old.attributes) !== JSON.stringify(item.attributes))
    target.replaceWith(create(item));
  else if (typeof item !== "string") patch(target, old.children, item.children);
  else if (item.startsWith(old)) target.appendData(item.slice(old.length));
  else target.data = item;
}

/** Changes no more than differs, so that a selection and the place in a scrolled block survive each new token. */
export function patch(parent, before, after) {
  after.forEach((item, index) => {
    if (index >= before.length) parent.append(create(item));
    else if (before[index] !== item) update(parent.childNodes[index], before[index], item);
  });
  for (let surplus = before.length - after.length; surplus > 0; surplus--) parent.lastChild.remove();
}
