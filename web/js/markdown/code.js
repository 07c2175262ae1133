// A block of code, with its comments, strings, numbers and keywords coloured.

import { copyButton } from "../controls.js";
import { node, widget } from "./tree.js";

const HASH = /(?<![\w${])#.*/;
const SLASHES = /\/\/.*|\/\*[^]*?(?:\*\/|$)/;
const DASHES = /--.*/;
const QUOTED = /"""[^]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"|(?<![&<])'(?:\\.|[^'\\\n])*'/;
const NUMBER = /\b(?:0x[\da-f_]+|\d[\d_]*(?:\.\d+)?(?:e[-+]?\d+)?)\b/;

const FAMILIES = [
  {
    names: "python py ruby rb r perl",
    comment: HASH,
    keywords: `False None True and as assert async await break class continue def del elif else end except finally for from
      global if import in is lambda match nonlocal not or pass raise return try while with yield`,
  },
  {
    names: "bash sh shell zsh console dockerfile makefile cmake yaml yml toml ini",
    comment: HASH,
    keywords: "case do done elif else esac export false fi for function if in local return then true while",
  },
  {
    names:
      "c cpp c++ h cuda cs csharp java kotlin swift go rust rs javascript js jsx typescript ts tsx php json jsonc css",
    comment: SLASHES,
    keywords: `async auto await bool break case catch char class const constexpr continue default defer do double else enum
      export extends false finally float fn for from func function if impl import in include int interface let match mut
      namespace new nil null nullptr of package private protected pub public return self static struct switch template this
      throw trait true try type typename undefined use using val var void while yield`,
  },
  {
    names: "sql lua",
    comment: DASHES,
    ignoresCase: true,
    keywords: `and as by create delete do else end from function group having if in insert into join left limit local nil not
      null on or order return select set table then update values where with`,
  },
];

const GRAMMARS = new Map(
  FAMILIES.flatMap(({ names, comment, keywords, ignoresCase }) => {
    const kinds = {
      comment: comment.source,
      string: QUOTED.source,
      number: NUMBER.source,
      keyword: `\\b(?:${keywords.split(/\s+/).join("|")})\\b`,
    };
    const pattern = new RegExp(
      Object.entries(kinds)
        .map(([kind, source]) => `(?<${kind}>${source})`)
        .join("|"),
      ignoresCase ? "gi" : "g",
    );
    return names.split(" ").map((name) => [name, pattern]);
  }),
);

function highlight(code, grammar) {
  const items = [];
  let at = 0;
  for (const match of grammar ? code.matchAll(grammar) : []) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    items.push(code.slice(at, match.index), node("span", [match[0]], { class: kind }));
    at = match.index + match[0].length;
  }
  return [...items, code.slice(at)];
}

function copyCode() {
  const button = copyButton("Copy code", () => button.closest(".code").querySelector("code").textContent);
  return button;
}

export function codeBlock(lines, language) {
  const code = node("code", highlight(lines.join("\n"), GRAMMARS.get(language.toLowerCase())));
  const bar = node("div", [node("span", [language]), widget(copyCode)], { class: "bar" });
  return node("div", [bar, node("pre", [code], { tabindex: 0 })], { class: "code" });
}
