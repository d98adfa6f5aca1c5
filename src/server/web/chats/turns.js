// Adds turns to chats, and sees their answers through to the store. Each chat has at most one answer under way.

import { Run } from "../server/run.js";
import { isBlank, randomId, titleFor } from "./chat.js";
import { leaveBehind } from "./rescue.js";

/**
 * @typedef {import("./chat.js").Chat} Chat
 * @typedef {import("./chat.js").Message} Message
 */

const SAVE_EVERY_MS = 2000;

export class Turns {
  /** @type {Map<Chat, Run>} */
  runs = new Map();
  #store;
  #onChange;

  /**
   * @param {import("./store.js").Store} store
   * @param {() => void} onChange
   */
  constructor(store, onChange) {
    this.#store = store;
    this.#onChange = onChange;
    addEventListener("pagehide", () => this.runs.forEach((run) => leaveBehind(run.answer)));
  }

  /**
   * Puts a message of the user's after `parent`, and resolves when its answer has ended.
   * @type {(chat: Chat, parent: string, draft: import("./chat.js").Draft) => Promise<Run>}
   */
  ask(chat, parent, draft) {
    const files = draft.files.map(({ data: _, ...attachment }) => attachment);
    /** @type {Message} */
    const question = { id: randomId(), parent, role: "user", content: draft.content, ...(files.length && { files }) };
    this.#store.save(chat, {
      ...(!chat.title && { title: titleFor(draft) }),
      written: [question],
      leaf: question.id,
      files: draft.files.filter(({ data }) => data).map(({ id, data }) => [id, data]),
    });
    return this.#answer(chat, question.id, []);
  }

  /** @type {(chat: Chat, answer: Message) => Promise<Run>} */
  retry(chat, answer) {
    // A failure that brought nothing is not worth a branch.
    const isWorthless = isBlank(answer) && answer.ending && !chat.messages.some(({ parent }) => parent === answer.id);
    return this.#answer(chat, answer.parent, isWorthless ? [answer] : []);
  }

  /** @type {(chat: Chat, answer: Message, content: string) => Message} */
  rewrite(chat, { parent }, content) {
    /** @type {Message} */
    const edited = { id: randomId(), parent, role: "assistant", content, ending: "edited" };
    this.#store.save(chat, { written: [edited], leaf: edited.id, updated: Date.now() });
    return edited;
  }

  /**
   * Removes an answer and its question. A chat that had nothing else goes too.
   * @type {(chat: Chat, answer: Message) => Promise<void>}
   */
  takeBack(chat, answer) {
    const removed = chat.messages.filter(({ id }) => id === answer.parent || id === answer.id);
    if (removed.length === chat.messages.length) return this.#store.remove(chat.id);
    return this.#store.save(chat, { removed, leaf: removed[0].parent });
  }

  /** @type {(chat: Chat, question: string, removed: Message[]) => Promise<Run>} */
  async #answer(chat, question, removed) {
    const run = new Run(chat, question);
    const save = (change = {}) => this.#store.save(chat, { written: [run.answer], ...change });
    this.runs.set(chat, run);
    save({ removed, leaf: run.answer.id, updated: Date.now() });
    const saver = setInterval(save, SAVE_EVERY_MS);
    await run.complete((id) => this.#store.fileData(chat, id), this.#onChange);
    clearInterval(saver);
    await save({ updated: Date.now() });
    this.runs.delete(chat);
    return run;
  }
}
