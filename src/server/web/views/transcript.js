// The branch of the open chat that is shown.

import { branchOf, childrenByParent } from "../chats/chat.js";
import { byId } from "../dom.js";
import { messageView } from "./message.js";

/** @typedef {import("../chats/chat.js").Message} Message */

const FOLLOW_WITHIN_PIXELS = 40;

export class Transcript {
  /** @type {WeakMap<Message, import("./message.js").View>} */
  #views = new WeakMap();
  /** @type {HTMLElement} */
  #scroller = byId("scroller");
  #actions;
  // The end stays in sight until the reader scrolls away from it.
  #follows = true;
  #top = 0;

  /** @param {import("./message.js").Actions} actions */
  constructor(actions) {
    this.#actions = actions;
    this.#scroller.onscroll = () => this.#noteScrolling();
    // Images, fonts and a phone's keyboard change the sizes too.
    const observer = new ResizeObserver(() => this.#follow());
    [this.#scroller, byId("messages")].forEach((node) => observer.observe(node));
    byId("to-end").onclick = () => {
      this.jumpToEnd();
      this.#scroller.focus();
    };
  }

  /**
   * @param {import("../chats/chat.js").Chat} chat
   * @param {Omit<import("./message.js").State, "siblings">} state
   * @param {import("./editor.js").Editor | null} editor
   */
  show(chat, state, editor) {
    this.#noteScrolling();
    const children = childrenByParent(chat);
    const nodes = branchOf(chat).map((message) => {
      const view = this.#views.get(message) ?? messageView(message, this.#actions);
      this.#views.set(message, view);
      view.update({ ...state, siblings: children.get(message.parent) ?? [] });
      return editor?.message === message ? editor.node : view.node;
    });
    // Nodes that stay are not moved, so they keep their focus and scrolling.
    const list = byId("messages");
    const staying = new Set(nodes);
    for (const node of [...list.children]) if (!staying.has(node)) node.remove();
    nodes.forEach((node, index) => {
      if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
    });
    byId("welcome").hidden = nodes.length > 0;
    this.#follow();
  }

  jumpToEnd() {
    this.#follows = true;
    this.#follow();
  }

  /**
   * Puts the focus on one of a message's controls, or else on the message.
   * @param {Message} message
   * @param {string} [control] A selector.
   */
  reveal(message, control) {
    const node = this.#views.get(message)?.node;
    /** @type {HTMLElement | null | undefined} */
    const target = (control && node?.querySelector(`${control}:enabled`)) || node;
    target?.focus({ preventScroll: true });
    target?.scrollIntoView({ block: control ? "nearest" : "start" });
    this.#noteScrolling();
  }

  #noteScrolling() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < FOLLOW_WITHIN_PIXELS;
    this.#follows = isAtEnd || (this.#follows && scrollTop >= this.#top);
    this.#top = scrollTop;
    byId("to-end").hidden = this.#follows;
  }

  #follow() {
    if (this.#follows) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#top = this.#scroller.scrollTop;
    this.#noteScrolling();
  }
}
