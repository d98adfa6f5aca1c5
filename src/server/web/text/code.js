// A block of code. Its text shows at once, and its colours follow.

import { copyButton, element } from "../dom.js";
import { colour } from "./colour.js";

/** @type {WeakMap<Node, CodeBlock>} */
const blocks = new WeakMap();

export class CodeBlock {
  #code = element("code");
  #text = "";
  #isWaiting = false;
  #staysPlain;

  /** @param {Node} node */
  static of(node) {
    return blocks.get(node);
  }

  /**
   * @param {string} language
   * @param {string} text
   */
  constructor(language, text) {
    this.language = language;
    this.#staysPlain = !language;
    const name = element("span", { className: "hint" }, language);
    const head = element("div", { className: "code-head" }, name, copyButton("Copy code", () => this.#text));
    this.node = element("div", { className: "code" }, head, element("pre", { tabIndex: 0 }, this.#code));
    blocks.set(this.node, this);
    this.show(text);
  }

  /** @param {string} text */
  show(text) {
    // Growing code keeps the colours that it has, or it would flicker.
    if (text.startsWith(this.#text)) this.#code.append(text.slice(this.#text.length));
    else this.#code.replaceChildren(text);
    this.#text = text;
    this.#colour();
  }

  async #colour() {
    if (this.#isWaiting || this.#staysPlain) return;
    this.#isWaiting = true;
    let asked = "";
    const runs = await colour(() => (asked = this.#text), this.language);
    this.#isWaiting = false;
    this.#staysPlain = !runs;
    if (runs && this.#text.startsWith(asked)) {
      const nodes = runs.map(([text, className]) => (className ? element("span", { className }, text) : text));
      this.#code.replaceChildren(...nodes, this.#text.slice(asked.length));
    }
    if (asked !== this.#text) this.#colour();
  }
}
