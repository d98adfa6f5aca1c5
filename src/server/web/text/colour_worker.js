// Runs highlight.js away from the page, because some of its grammars take exponential time on some code.

// @ts-ignore: the build adds it.
import "../lib/highlight.js";

const { hljs } = /** @type {any} */ (globalThis);
/** @type {Record<string, string>} */
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

/**
 * The library gives HTML of nested spans, which the page may not parse. This gives each run of text with the
 * innermost class around it.
 * @type {(html: string) => [string, string][]}
 */
function runsOf(html) {
  const classes = [""];
  /** @type {[string, string][]} */
  const runs = [];
  for (const [, opened, closed, text] of html.matchAll(/<span class="([^"]*)">|(<\/span>)|([^<]+)/g)) {
    if (closed) classes.pop();
    else if (!text) classes.push(opened.startsWith("hljs-") ? opened : "");
    else runs.push([text.replace(/&[#\w]+;/g, (entity) => ENTITIES[entity] ?? entity), classes.at(-1) ?? ""]);
  }
  return runs;
}

onmessage = ({ data: { code, language } }) => {
  postMessage(hljs?.getLanguage(language) ? runsOf(hljs.highlight(language, code, true).value) : []);
};
postMessage("ready");
