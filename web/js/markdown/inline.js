// Markdown within a paragraph. Every pattern that seeks an end is bounded, so that no text takes quadratic time.

import { node } from "./tree.js";

const MOST_OPEN_MARKS = 24;

const TOKEN = new RegExp(
  [
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    // TeX is not typeset, but it must not be taken for emphasis and escapes.
    /(?<math>\\\([^]{1,500}?\\\)|\\\[[^]{1,2000}?\\\]|\$\$[^$]{1,2000}\$\$|\$(?=[^\s$])[^$\n]{1,200}(?<=\S)\$(?!\d))/,
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /<(?<bracketed>https?:\/\/[^\s<>]{1,2000})>/,
    /\b(?<bare>https?:\/\/(?:[^\s<>()]|\([^\s<>()]{0,200}\)){1,2000}(?<![.,:;!?*_~"'`\]]))/,
    /(?<marks>\*+|_+|~~+)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/** An image becomes a link too, since loading it would tell its host what the model wrote. */
function link(children, target, source) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return source;
  return node("a", children, { href: target, title: target, target: "_blank", rel: "noopener noreferrer" });
}

function leaf({ 0: source, groups: { code, math, escaped, label, target, bracketed, bare } }, inLink) {
  if (code) return node("code", [code.replace(/^ (.+) $/, "$1")]);
  if (math) return node("span", [math], { class: "math" });
  if (escaped) return escaped;
  if (inLink) return source;
  if (target) return link(parseInline(label || target, true), target, source);
  return link([bracketed ?? bare], bracketed ?? bare);
}

/** Whether a run of marks may open and close, much as in CommonMark. */
function sides(mark, before = " ", after = " ") {
  const isSpace = (letter) => /\s/.test(letter);
  // Chinese and Japanese have no spaces to put around punctuation, so only Latin words count.
  const isWord = (letter) => /[\p{Script=Latin}\d]/u.test(letter);
  const isPunctuation = (letter) => /[\p{P}\p{S}]/u.test(letter);
  const faces = (inner, outer) =>
    !isSpace(inner) && !(isWord(outer) && (mark === "_" || isPunctuation(inner)));
  return { opens: faces(after, before), closes: faces(before, after) };
}

/** Wraps what follows the latest open run of this mark, as often as `count` marks allow. Returns how many are left. */
function close(items, open, mark, count) {
  while (count > 0) {
    const place = open.findLastIndex((run) => run.mark === mark);
    if (place < 0) break;
    const { index } = open[place];
    const used = Math.min(2, count, items[index].length);
    const tag = mark === "~" ? "del" : ["em", "strong"][used - 1];
    items.push(node(tag, joinTexts(items.splice(index + 1))));
    items[index] = items[index].slice(used);
    open.length = items[index] ? place + 1 : place;
    count -= used;
  }
  return count;
}

function joinTexts(items) {
  const joined = [];
  for (const item of items) {
    if (typeof item === "string" && typeof joined.at(-1) === "string") joined[joined.length - 1] += item;
    else if (item !== "") joined.push(item);
  }
  return joined;
}

export function parseInline(text, inLink = false) {
  const items = [];
  const open = [];
  let at = 0;
  for (const match of text.matchAll(TOKEN)) {
    items.push(text.slice(at, match.index));
    at = match.index + match[0].length;
    const { marks } = match.groups;
    if (!marks || marks.length > 3) {
      items.push(marks ?? leaf(match, inLink));
      continue;
    }
    const [mark] = marks;
    const { opens, closes } = sides(mark, text[match.index - 1], text[at]);
    const left = closes ? close(items, open, mark, marks.length) : marks.length;
    if (left > 0 && opens && open.length < MOST_OPEN_MARKS) open.push({ mark, index: items.length });
    items.push(mark.repeat(left));
  }
  return joinTexts([...items, text.slice(at)]);
}
