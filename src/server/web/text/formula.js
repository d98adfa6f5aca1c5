// TeX formulas, typeset by KaTeX. It builds nodes and parses no HTML. What it cannot typeset stays as it was written.

import { element } from "../dom.js";

const { katex } = /** @type {any} */ (globalThis);

const MAX_CHARACTERS = 4000;
const MAX_BRACE_DEPTH = 16;
const MAX_NODE_DEPTH = 200;
const CACHED_FORMULAS = 500;
// Macros, and tables of very many columns, can keep KaTeX busy for ever.
const MACROS = /\\(?:[egx]?def|let|futurelet|(?:re)?newcommand|providecommand)(?![a-zA-Z])/;
const MANY_COLUMNS = /\\begin\s*\{align(?:ed)?at\*?\}(?!\s*\{\d\d?\})/;
// The commands that make links, images and attributes. KaTeX would print their names and drop their arguments.
const NOT_TRUSTED = /\\(?:href|url|includegraphics|html[A-Z])/;

/** @type {Map<string, Element | null>} A block is made anew with each token that joins it. */
const cache = new Map();

/** @param {string} tex */
function braceDepth(tex) {
  let [depth, deepest] = [0, 0];
  for (const [mark] of tex.matchAll(/\\.|[{}]/g)) {
    depth = Math.max(0, depth + Number(mark === "{") - Number(mark === "}"));
    deepest = Math.max(deepest, depth);
  }
  return deepest;
}

/** @type {(node: Element) => number} */
const nodeDepth = (node) => 1 + Math.max(0, ...Array.from(node.children, nodeDepth));

/** @type {(source: string) => Element | null} */
function typeset(source) {
  if (!katex || source.length > MAX_CHARACTERS || braceDepth(source) > MAX_BRACE_DEPTH) return null;
  if ([MACROS, MANY_COLUMNS, NOT_TRUSTED].some((pattern) => pattern.test(source))) return null;
  const delimiter = /^(?:\$\$?|\\[([])?/.exec(source)?.[0] ?? "";
  const displayMode = !["$", "\\("].includes(delimiter);
  const tex = source.slice(delimiter.length, source.length - delimiter.length);
  // A wide one scrolls, which the keyboard can do only with the focus on it.
  const node = element("span", displayMode ? { className: "formula display", tabIndex: 0 } : { className: "formula" });
  try {
    katex.render(tex, node, { displayMode, throwOnError: true, trust: false, strict: "ignore", maxSize: 20 });
    return nodeDepth(node) <= MAX_NODE_DEPTH ? node : null;
  } catch {
    return null;
  }
}

/** @type {(source: string) => Node} `source` has its delimiters. */
export function formula(source) {
  if (cache.size > CACHED_FORMULAS) cache.clear();
  if (!cache.has(source)) cache.set(source, typeset(source));
  return cache.get(source)?.cloneNode(true) ?? element("span", { className: "plain" }, source);
}
