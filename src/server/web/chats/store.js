// The saved chats. Their text is all in memory, and files are read when needed. A write merges this tab's changes into
// the stored record, so two tabs that go on with one chat make two branches of it.

import { attachmentsOf, branchOf } from "./chat.js";
import { deleteChat, putChat, result, transact } from "./database.js";
import { OLD_PREFIX, localRecords, migrate, removeOriginal } from "./migration.js";
import { NewerVersionError, readStoredChat, readVersion1 } from "./records.js";

/**
 * @typedef {import("./chat.js").Chat} Chat
 * @typedef {import("./chat.js").Message} Message
 * @typedef {import("./chat.js").Bundle} Bundle
 * @typedef {Partial<Pick<Chat, "title" | "updated" | "settings" | "leaf">>} Fields
 * @typedef {Fields & {written?: Message[], removed?: Message[], files?: Iterable<[string, string]>}} Change
 * @typedef {{fields: Fields, removed: Message[], files: Map<string, string>}} Pending What the database lacks.
 * @typedef {{id: string, problem: string, text: string}} Unreadable
 */

export class Store {
  /** @type {Map<string, Chat>} */
  #chats = new Map();
  /** @type {Map<string, Unreadable>} */
  #unreadable = new Map();
  /** @type {Map<Chat, Pending>} */
  #pending = new Map();
  /** @type {Set<Chat>} */
  #unsaved = new Set();
  /** @type {WeakSet<Chat>} */
  #deleted = new WeakSet();
  /** @type {WeakSet<Message>} Only the tab that made a message changes it, so that tab's copy is the newest. */
  #own = new WeakSet();
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();
  #tabs = new BroadcastChannel("sluice.chats");
  #onChange;
  // Why the database could not be read, if so.
  loadProblem = "";

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    this.#tabs.onmessage = ({ data: { id, isDeleted } }) => {
      // This tab deletes it again, because a save of its own may have brought the record back meanwhile.
      if (isDeleted && this.find(id)) this.remove(id);
      else this.#inTurn(() => this.#reread(id));
    };
    addEventListener("storage", ({ key, newValue }) => {
      if (!key?.startsWith(OLD_PREFIX) || !newValue) return;
      this.#inTurn(() => this.#migrate(key.slice(OLD_PREFIX.length), newValue));
    });
  }

  load() {
    return this.#inTurn(async () => {
      try {
        const [ids, records] = await transact("readonly", ({ chats }) =>
          Promise.all([result(chats.getAllKeys()), result(chats.getAll())]),
        );
        for (const [index, id] of ids.entries()) this.#take(id, records[index]);
      } catch (error) {
        this.loadProblem = error.name === "VersionError" ? "a newer Sluice has upgraded them" : error.message;
      }
      for (const [id, text] of localRecords(OLD_PREFIX)) await this.#migrate(id, text);
    });
  }

  // Newest first.
  get chats() {
    return [...this.#chats.values()].sort((a, b) => b.updated - a.updated);
  }

  // Damaged records and those of a newer format, which are never overwritten.
  get unreadable() {
    return [...this.#unreadable.values()];
  }

  /** @returns {ReadonlySet<Chat>} Those that the browser refused to save. */
  get unsaved() {
    return this.#unsaved;
  }

  /** @param {string} id */
  find(id) {
    return this.#chats.get(id);
  }

  /**
   * Empty if the file was never saved.
   * @type {(chat: Chat, id: string) => Promise<string>}
   */
  async fileData(chat, id) {
    const data = this.#pending.get(chat)?.files.get(id);
    return data ?? (await transact("readonly", ({ files }) => result(files.get([chat.id, id])))) ?? "";
  }

  /**
   * Changes the chat at once, and then the database.
   * @type {(chat: Chat, change: Change) => Promise<void>}
   */
  async save(chat, change) {
    if (this.#deleted.has(chat)) return;
    this.#apply(chat, change);
    await this.#inTurn(() => this.#flush(chat));
  }

  /**
   * Adds all of them, or throws and adds none.
   * @param {Bundle[]} bundles
   */
  add(bundles) {
    return this.#inTurn(async () => {
      await transact("readwrite", (tables) => bundles.forEach((bundle) => putChat(tables, bundle)));
      for (const { chat } of bundles) {
        this.#chats.set(chat.id, chat);
        this.#tabs.postMessage({ id: chat.id });
      }
    });
  }

  /** @param {string} id */
  remove(id) {
    const chat = this.find(id);
    if (chat) this.#deleted.add(chat);
    return this.#inTurn(async () => {
      try {
        await removeOriginal(id);
        await transact("readwrite", (tables) => deleteChat(tables, id));
      } catch (error) {
        // With no database, the chat was only in memory.
        if (!this.loadProblem) {
          if (chat) this.#deleted.delete(chat);
          throw error;
        }
      }
      this.#chats.delete(id);
      this.#unreadable.delete(id);
      if (chat) this.#settle(chat);
      this.#tabs.postMessage({ id, isDeleted: true });
      // There may be room now.
      for (const waiting of [...this.#unsaved]) await this.#flush(waiting);
    });
  }

  /** @type {(task: () => Promise<void>) => Promise<void>} */
  #inTurn(task) {
    const done = this.#queue.then(task).finally(this.#onChange);
    this.#queue = done.catch(() => {});
    return done;
  }

  /** @type {(chat: Chat, change: Change) => void} */
  #apply(chat, { written = [], removed = [], files = [], ...fields }) {
    Object.assign(chat, fields);
    written.forEach((message) => this.#own.add(message));
    chat.messages = [...new Set([...chat.messages, ...written])].filter((message) => !removed.includes(message));
    const before = this.#pending.get(chat);
    this.#pending.set(chat, {
      fields: { ...before?.fields, ...fields },
      removed: [...(before?.removed ?? []), ...removed],
      files: new Map([...(before?.files ?? []), ...files]),
    });
    this.#chats.set(chat.id, chat);
  }

  /** @param {Chat} chat */
  #settle(chat) {
    this.#pending.delete(chat);
    this.#unsaved.delete(chat);
  }

  /** @param {Chat} chat */
  async #flush(chat) {
    const pending = this.#pending.get(chat);
    if (!pending) return;
    try {
      await this.#write(chat, pending);
      if (this.#pending.get(chat) === pending) this.#settle(chat);
    } catch {
      this.#unsaved.add(chat);
      // If the files do not fit, the words still may.
      if (pending.files.size) await this.#write(chat, { ...pending, files: new Map() }).catch(() => {});
    }
    this.#tabs.postMessage({ id: chat.id });
  }

  /** @type {(chat: Chat, pending: Pending) => Promise<void>} */
  #write(chat, { removed, files }) {
    return transact("readwrite", async (tables) => {
      const record = await result(tables.chats.get(chat.id));
      if (record) this.#merge(chat, readStoredChat(record));
      putChat(tables, { chat, files });
      const used = new Set(attachmentsOf(chat).map(({ id }) => id));
      for (const { id } of removed.flatMap((message) => message.files ?? [])) {
        if (!used.has(id)) tables.files.delete([chat.id, id]);
      }
    });
  }

  /**
   * Brings what other tabs stored into this tab's chat. Objects are kept, because views and runs hold on to them.
   * @type {(chat: Chat, stored: Chat) => void}
   */
  #merge(chat, stored) {
    const pending = this.#pending.get(chat);
    const ours = new Map(chat.messages.map((message) => [message.id, message]));
    const theirs = stored.messages.map((message) => {
      const known = ours.get(message.id);
      return known && this.#own.has(known) ? known : Object.assign(known ?? message, message);
    });
    let messages = [...new Set([...theirs, ...(pending ? chat.messages : [])])];
    for (const { id } of [...(pending?.removed ?? [])].reverse()) {
      if (!messages.some(({ parent }) => parent === id)) messages = messages.filter((message) => message.id !== id);
    }
    const shown = chat.leaf;
    Object.assign(chat, stored, { messages });
    // This tab stays on its branch, and follows the other only further down it.
    const isFurther = branchOf(chat).some(({ id }) => id === shown);
    if (!isFurther && messages.some(({ id }) => id === shown)) chat.leaf = shown;
    Object.assign(chat, pending?.fields);
    if (!messages.some(({ id }) => id === chat.leaf)) chat.leaf = messages.at(-1)?.id ?? "";
  }

  /** @param {string} id */
  async #reread(id) {
    this.#take(id, await transact("readonly", ({ chats }) => result(chats.get(id))));
  }

  /** @type {(id: string, record: unknown) => void} */
  #take(id, record) {
    const chat = this.find(id);
    this.#unreadable.delete(id);
    if (record === undefined) return;
    try {
      const stored = readStoredChat(record);
      if (chat) this.#merge(chat, stored);
      else this.#chats.set(id, stored);
    } catch (error) {
      this.#setAside(id, JSON.stringify(record), error);
    }
  }

  /** @type {(id: string, text: string, error: Error) => void} */
  #setAside(id, text, error) {
    const problem = error instanceof NewerVersionError ? "From a newer Sluice" : "Damaged record";
    this.#unreadable.set(id, { id, problem, text });
  }

  /** @type {(id: string, text: string) => Promise<void>} */
  async #migrate(id, text) {
    let record, bundle;
    try {
      record = JSON.parse(text);
      bundle = readVersion1(id, record);
    } catch (error) {
      return this.#setAside(OLD_PREFIX + id, text, error);
    }
    try {
      const written = await migrate(bundle, record.revision);
      if (written) this.#tabs.postMessage({ id: written });
      await this.#reread(written ?? id);
    } catch {
      // It opens from its original, and the next load tries again.
      if (!this.find(id)) this.#apply(bundle.chat, { files: bundle.files });
    }
  }
}
