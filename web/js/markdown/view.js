// Shows Markdown that grows. Only its last blocks can still change, so only those are parsed again.

import { h } from "../dom.js";
import { parseBlocks } from "./blocks.js";
import { patch } from "./tree.js";

// The last block may yet turn out to belong to the one before it, as "2" does once it is "2. ".
const OPEN_BLOCKS = 2;

export class MarkdownView {
  element = h("div", { class: "markdown" });
  #length = 0;
  #nodes = [];
  #settledNodes = 0;
  #settledLength = 0;

  /** `text` must begin with the text that was shown before. */
  show(text) {
    if (text.length === this.#length) return;
    this.#length = text.length;
    const lines = text.slice(this.#settledLength).split("\n");
    const blocks = parseBlocks(lines.map((line) => line.replace(/\r$/, "")));
    const nodes = [...this.#nodes.slice(0, this.#settledNodes), ...blocks.map((block) => block.node)];
    patch(this.element, this.#nodes, nodes);
    this.#nodes = nodes;

    if (blocks.length <= OPEN_BLOCKS) return;
    this.#settledNodes = nodes.length - OPEN_BLOCKS;
    for (const line of lines.slice(0, blocks.at(-OPEN_BLOCKS).start)) this.#settledLength += line.length + 1;
  }
}
