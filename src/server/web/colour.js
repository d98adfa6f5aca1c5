// Colours the comments, strings, numbers and keywords of code. One rough reading serves all the usual languages.

import { element } from "./dom.js";

// Growing code is coloured anew with each piece.
const MAX_CHARACTERS = 20_000;
const KEYWORDS = `and as async await auto bool break case catch char class const constexpr continue def default defer do
  done double elif else enum esac except export extends false False fi final finally float fn for from func function if
  impl import in int interface is lambda let loop match mut namespace new nil None not null nullptr or package pass
  private protected pub public raise return self static struct switch template then this throw trait true True try
  typedef use using var void while with yield`;

// A string or comment may lack its end, which has not been written yet.
const STRING = /"""[^]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){0,200}'(?!\w)|`[^`]*`/;
const NUMBER = /\b\d[\w.]*/;
const KEYWORD = new RegExp(`(?<![.-])\\b(?:${KEYWORDS.split(/\s+/).join("|")})\\b`);
const KINDS = ["comment", "string", "number", "keyword"];

function readers(comment, languages) {
  const pattern = new RegExp([comment, STRING, NUMBER, KEYWORD].map((part) => `(${part.source})`).join("|"), "g");
  return Object.fromEntries(languages.split(" ").map((language) => [language, pattern]));
}

const PATTERNS = new Map(Object.entries({
  ...readers(/(?<!\S)#.*/, "python py sh bash shell zsh ruby rb toml yaml yml cmake dockerfile r"),
  ...readers(/\/\/.*|\/\*[^]*?(?:\*\/|$)/, "c cpp c++ cuda cs csharp java kotlin swift go rust php zig scala"),
  ...readers(/\/\/.*|\/\*[^]*?(?:\*\/|$)/, "js javascript jsx ts typescript tsx json"),
}));

// Text and elements, which together spell `code`.
export function coloured(code, language) {
  const pattern = PATTERNS.get(language.toLowerCase());
  if (!pattern || code.length > MAX_CHARACTERS) return [code];
  const parts = [];
  let done = 0;
  for (const { 0: text, index, ...groups } of code.matchAll(pattern)) {
    parts.push(code.slice(done, index), element("span", { className: KINDS.find((_, at) => groups[at + 1]) }, text));
    done = index + text.length;
  }
  return [...parts, code.slice(done)];
}
