// Markdown to DOM nodes. The marked library only cuts the text into tokens; its HTML renderer is not used.

import { element } from "../dom.js";
import { CodeBlock } from "./code.js";
import { formula } from "./formula.js";
import { revealed, shielded, splitAtFormulas } from "./shield.js";

/** @typedef {(tokens: any[]) => (Node | string)[]} RenderAll */

// A build without marked shows plain text.
const { Lexer, Tokenizer = Object } = /** @type {any} */ (globalThis).marked ?? {};

const MAX_CHARACTERS = 200_000;
const MAX_DEPTH = 32;
// Some runs of punctuation take the lexer quadratic time.
const MAX_LEXING_MS = 2000;
const SAFE_SCHEMES = ["http:", "https:", "mailto:"];
const ENTITIES = new Map(Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" }));

class TextOnlyTokenizer extends Tokenizer {
  deadline = performance.now() + MAX_LEXING_MS;

  html() {}

  // The lexer asks for a tag before each inline token, so this is also the place to give up.
  tag() {
    if (performance.now() > this.deadline) throw new RangeError("The text takes too long to read.");
  }
}

/**
 * The lexer hands over inline text with HTML's special characters escaped.
 * @param {string} text
 */
function unescaped(text) {
  const plain = text.replace(/&(?:#(\d{1,7})|#x([\da-f]{1,6})|(\w+));/gi, (whole, decimal, hex, name) => {
    if (name) return ENTITIES.get(name) ?? whole;
    const code = decimal ? Number(decimal) : parseInt(hex, 16);
    return code > 0 && code <= 0x10ffff ? String.fromCodePoint(code) : whole;
  });
  return revealed(plain);
}

/** @param {string} text */
function prose(text) {
  const parts = splitAtFormulas(text).map((part, index) => (index % 2 ? formula(revealed(part)) : unescaped(part)));
  return parts.length > 1 ? element("span", {}, ...parts) : parts[0];
}

/** @param {string} href */
function safeAddress(href) {
  try {
    const url = new URL(href);
    return SAFE_SCHEMES.includes(url.protocol) ? url.href : null;
  } catch {
    return null;
  }
}

/** @type {(token: any, label: (Node | string)[]) => Node | string} */
function link(token, label) {
  const href = safeAddress(unescaped(token.href));
  if (!href) return revealed(token.raw);
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...label);
}

/** @type {(token: any) => string} */
const languageOf = (token) => revealed(token.lang ?? "").split(/\s/)[0];

/** @type {(token: any, inner: RenderAll) => Node} */
function table(token, inner) {
  /** @type {(tag: string, cell: any, column: number) => Node} */
  const cell = (tag, { tokens }, column) => element(tag, { className: token.align[column] ?? "" }, ...inner(tokens));
  /** @type {(tag: string, cells: any[]) => Node} */
  const row = (tag, cells) => element("tr", {}, ...cells.map((each, column) => cell(tag, each, column)));
  const head = element("thead", {}, row("th", token.header));
  const body = element("tbody", {}, ...token.rows.map((/** @type {any[]} */ cells) => row("td", cells)));
  return element("div", { className: "table", tabIndex: 0 }, element("table", {}, head, body));
}

/** @type {(token: any, inner: RenderAll) => Node} */
function list(token, inner) {
  const box = (/** @type {any} */ item) => (item.task ? [item.checked ? "☑ " : "☐ "] : []);
  const items = token.items.map((/** @type {any} */ item) => element("li", {}, ...box(item), ...inner(item.tokens)));
  return token.ordered ? element("ol", { start: token.start }, ...items) : element("ul", {}, ...items);
}

/** @type {(token: any, depth: number) => Node | string} */
function render(token, depth) {
  if (depth > MAX_DEPTH) return revealed(token.raw);
  /** @param {any[]} tokens */
  const inner = (tokens = token.tokens) => tokens.map((each) => render(each, depth + 1));
  switch (token.type) {
    case "space": return "";
    case "paragraph": return element("p", {}, ...inner());
    case "heading": return element(`h${token.depth}`, {}, ...inner());
    case "blockquote":
    case "strong":
    case "em":
    case "del": return element(token.type, {}, ...inner());
    case "br":
    case "hr": return element(token.type);
    case "code": return new CodeBlock(languageOf(token), revealed(token.text)).node;
    case "codespan": return element("code", {}, unescaped(token.text));
    case "list": return list(token, inner);
    case "table": return table(token, inner);
    case "link": return link(token, inner());
    // Loading an image would tell its host whatever the model put into the address.
    case "image": return link(token, [unescaped(token.text) || token.href]);
    case "text":
    case "escape": return token.tokens ? element("span", {}, ...inner()) : prose(token.text);
    default: return revealed(token.raw);
  }
}

// Shows a text that grows. Blocks that did not change keep their nodes, and so their selection and scrolling.
export class MarkdownView {
  #text = "";
  /** @type {string[]} */
  #sources = [];
  #gaveUp = !Lexer;

  /** @param {string} kind A class for the style sheet. */
  constructor(kind) {
    this.node = element("div", { className: `markdown ${kind}`, dir: "auto" });
  }

  /** @param {string} text */
  show(text) {
    if (text === this.#text) return;
    this.#text = text;
    this.#gaveUp ||= text.length > MAX_CHARACTERS;
    try {
      if (!this.#gaveUp) this.#showBlocks(text);
    } catch {
      this.#gaveUp = true;
    }
    if (this.#gaveUp) this.node.replaceChildren(element("p", { className: "plain" }, text));
  }

  /** @param {string} text */
  #showBlocks(text) {
    const options = { gfm: true, breaks: true, mangle: false, tokenizer: new TextOnlyTokenizer() };
    // Without a last line break, the lexer takes unfinished code for a paragraph.
    /** @type {any[] & {links: object}} */
    const tokens = new Lexer(options).lex(`${shielded(text)}\n`);
    // A link's definition may come after its use.
    const links = JSON.stringify(tokens.links);
    const sources = tokens.map((token) => token.raw.trimEnd() + links);
    tokens.forEach((token, index) => {
      if (sources[index] === this.#sources[index]) return;
      const shown = this.node.children[index];
      // Growing code keeps its button, which could otherwise vanish between press and release.
      const code = token.type === "code" && CodeBlock.of(shown?.firstChild);
      if (code && code.language === languageOf(token)) return code.show(revealed(token.text));
      const block = element("div", {}, render(token, 0));
      if (shown) shown.replaceWith(block);
      else this.node.append(block);
    });
    while (this.node.children.length > tokens.length) this.node.lastChild.remove();
    this.#sources = sources;
  }
}
