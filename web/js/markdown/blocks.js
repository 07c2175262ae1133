// Markdown's blocks, as models write them: CommonMark's, with GitHub's tables and task lists. HTML is plain text.

import { codeBlock } from "./code.js";
import { parseInline } from "./inline.js";
import { node } from "./tree.js";

// Deeper quotes and lists stay text, so that a model stuck on ">" cannot exhaust the stack.
const MOST_DEPTH = 12;

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6})[ \t]+(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}(?! )| |$)/;
const TABLE_RULE = /^:?-+:?$/;
const TASK = /^\[([ xX])\] /;

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => line.search(/[^ ]|$/);
const expandTabs = (line) => line.replace(/^\t+/, (tabs) => "    ".repeat(tabs.length));

/** The place of the first line from `start` on that fails the test. */
function endOf(lines, start, belongs) {
  let end = start;
  while (end < lines.length && belongs(lines[end], end)) end++;
  return end;
}

// Each reader returns the block that starts at the line `at` and the line after it, or nothing.

function readFence(lines, at) {
  const [, indent, marks, language] = FENCE.exec(lines[at]) ?? [];
  if (!marks) return;
  const closes = (line) =>
    line.trim().startsWith(marks) && /^(`+|~+)$/.test(line.trim()) && indentOf(line) < indent.length + 4;
  const end = endOf(lines, at + 1, (line) => !closes(line));
  const code = lines.slice(at + 1, end).map((line) => line.slice(Math.min(indent.length, indentOf(line))));
  return [codeBlock(code, language), end + 1];
}

function readIndentedCode(lines, at) {
  const isIndented = (line) => indentOf(expandTabs(line)) >= 4;
  if (!isIndented(lines[at])) return;
  let end = endOf(lines, at, (line) => isIndented(line) || isBlank(line));
  while (isBlank(lines[end - 1])) end--;
  return [
    codeBlock(
      lines.slice(at, end).map((line) => line.replace(/^( {4}|\t)/, "")),
      "",
    ),
    end,
  ];
}

function readHeading(lines, at) {
  const [, marks, text] = HEADING.exec(lines[at]) ?? [];
  if (marks)
    return [node(`h${marks.length}`, parseInline(text.replace(/ #+ *$/, "")), { dir: "auto" }), at + 1];
}

function readRule(lines, at) {
  if (RULE.test(lines[at])) return [node("hr"), at + 1];
}

function readQuote(lines, at, depth) {
  if (depth >= MOST_DEPTH || !QUOTE.test(lines[at])) return;
  const end = endOf(lines, at, (line) => QUOTE.test(line));
  return [
    node(
      "blockquote",
      nested(
        lines.slice(at, end).map((line) => line.replace(QUOTE, "")),
        depth,
      ),
    ),
    end,
  ];
}

function readItem(lines, at, depth) {
  const [marker, indent] = ITEM.exec(lines[at]);
  // Models often indent by less than the marker's width, so two spaces are enough.
  const isInside = (line) => indentOf(expandTabs(line)) >= indent.length + 2;
  const isProse = (line) => !isBlank(line) && !FENCE.test(line);
  const first = lines[at].slice(marker.length);
  let inFence = FENCE.test(first);
  const continues = (line, index) => {
    if (inFence || isInside(line)) {
      if (FENCE.test(line)) inFence = !inFence;
      return true;
    }
    return isBlank(line) || (isProse(lines[index - 1]) && !ITEM.test(line) && !interrupts(lines, index));
  };
  const end = endOf(lines, at + 1, continues);
  const outdent = (line) =>
    line.startsWith("\t") ? line.slice(1) : line.slice(Math.min(marker.length, indentOf(line)));
  const content = [
    first.replace(TASK, (_, mark) => (mark === " " ? "☐ " : "☑ ")),
    ...lines.slice(at + 1, end).map(outdent),
  ];
  return [node("li", nested(content, depth)), end];
}

function readList(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (depth >= MOST_DEPTH || !first) return;
  const start = first[2];
  const isSibling = (line) => ITEM.test(line) && !RULE.test(line) && !ITEM.exec(line)[2] === !start;
  const items = [];
  while (at < lines.length && isSibling(lines[at])) {
    const [item, end] = readItem(lines, at, depth);
    items.push(item);
    at = end;
  }
  return [node(start ? "ol" : "ul", items, { start, dir: "auto" }), at];
}

function cellsOf(line) {
  const cells = line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/);
  return cells.map((cell) =>
    cell
      .trim()
      .replaceAll("\\|", "|")
      .replace(/<br ?\/?>/g, "\n"),
  );
}

function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return false;
  const rules = cellsOf(lines[at + 1]);
  return rules.every((rule) => TABLE_RULE.test(rule)) && rules.length === cellsOf(lines[at]).length;
}

function readTable(lines, at) {
  if (!startsTable(lines, at)) return;
  const alignments = cellsOf(lines[at + 1]).map(
    (rule) => rule.endsWith(":") && (rule.startsWith(":") ? "center" : "right"),
  );
  const row = (line, tag) =>
    node(
      "tr",
      cellsOf(line).map((cell, column) => node(tag, parseInline(cell), { class: alignments[column] })),
    );
  const end = endOf(lines, at + 2, (line) => line.includes("|"));
  const body = lines.slice(at + 2, end).map((line) => row(line, "td"));
  return [
    node("div", [node("table", [node("thead", [row(lines[at], "th")]), node("tbody", body)])], {
      class: "table",
    }),
    end,
  ];
}

function interrupts(lines, at) {
  return [FENCE, HEADING, RULE, QUOTE].some((pattern) => pattern.test(lines[at])) || startsTable(lines, at);
}

function readParagraph(lines, at) {
  const startsList = (line) => /^ *([-*+]|1[.)]) +\S/.test(line);
  const end = endOf(
    lines,
    at + 1,
    (line, index) => !isBlank(line) && !startsList(line) && !interrupts(lines, index),
  );
  return [
    node(
      "p",
      parseInline(
        lines
          .slice(at, end)
          .map((line) => line.trim())
          .join("\n"),
      ),
      { dir: "auto" },
    ),
    end,
  ];
}

const READERS = [
  readFence,
  readRule,
  readList,
  readIndentedCode,
  readHeading,
  readQuote,
  readTable,
  readParagraph,
];

const nested = (lines, depth) => parseBlocks(lines, depth + 1).map((block) => block.node);

/** Returns each block's `node`, and the line at which it has its `start`. */
export function parseBlocks(lines, depth = 0) {
  const blocks = [];
  for (let at = endOf(lines, 0, isBlank); at < lines.length; at = endOf(lines, at, isBlank)) {
    for (const read of READERS) {
      const [block, end] = read(lines, at, depth) ?? [];
      if (!block) continue;
      blocks.push({ node: block, start: at });
      at = end;
      break;
    }
  }
  return blocks;
}
