// Conversations in localStorage, one record each. A tab only writes over the revision that it has read, so it never
// destroys another tab's work, a damaged record or one in a newer format.

const VERSION = 1;
const PREFIX = "sluice.chat.";

/**
 * @typedef {object} Message
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {string[]} [images] Data URLs. One that the storage had no room for is empty.
 * @property {string} [reasoning]
 * @property {string} [ending] Of an answer: the finish reason, "stopped" or "failed". None if the page went away.
 * @property {string} [error]
 * @property {string} [statistics]
 *
 * @typedef {object} Conversation
 * @property {string} id
 * @property {string} title
 * @property {number} updated
 * @property {string} system
 * @property {boolean} thinking
 * @property {Message[]} messages
 * @property {string} revision Random, and new with each write.
 * @property {string} parent The revision that this one replaced.
 */

// crypto.randomUUID is missing on pages that come over plain HTTP from another machine.
const randomId = () => Array.from(crypto.getRandomValues(new Uint32Array(3)), (part) => part.toString(36)).join("");

/** @type {(system: string, thinking: boolean) => Conversation} */
export function newConversation(system, thinking) {
  return { id: randomId(), title: "", updated: 0, system, thinking, messages: [], revision: "", parent: "" };
}

export function serialize({ id: _, ...fields }) {
  return JSON.stringify({ version: VERSION, ...fields });
}

const isText = (value) => typeof value === "string";

function isMessage(message) {
  if (!["user", "assistant"].includes(message?.role) || !isText(message.content)) return false;
  if (!(message.images ?? []).every(isText)) return false;
  return [message.reasoning, message.ending, message.error, message.statistics].every((part) => isText(part ?? ""));
}

/** @type {(id: string, text: string) => {conversation?: Conversation, problem?: string}} */
function parse(id, text) {
  try {
    const { version, ...record } = JSON.parse(text);
    if (version > VERSION) return { problem: "From a newer Sluice" };
    const sound = [record.title, record.system, record.revision].every(isText) && Number.isFinite(record.updated);
    if (version === VERSION && sound && record.messages.every(isMessage)) return { conversation: { ...record, id } };
  } catch {
    // Damaged too.
  }
  return { problem: "Damaged record" };
}

// Browsers give a site about 5 MB. If the images do not fit, the words still may. Returns whether the images did.
function write(conversation) {
  try {
    localStorage.setItem(PREFIX + conversation.id, serialize(conversation));
    return true;
  } catch {
    const messages = conversation.messages.map((message) => ({ ...message, images: message.images?.map(() => "") }));
    localStorage.setItem(PREFIX + conversation.id, serialize({ ...conversation, messages }));
    return false;
  }
}

export class Store {
  /** @type {Map<string, Conversation>} */
  #conversations = new Map();
  /** @type {Map<string, {id: string, problem: string, text: string}>} */
  #unreadable = new Map();
  /** @type {Set<Conversation>} */
  #unsaved = new Set();
  /** @type {WeakSet<Conversation>} */
  #savedWithoutImages = new WeakSet();
  #isBusy;

  // `isBusy` tells whether this tab is writing a conversation. `onOutsideChange` gets one that another tab changed.
  constructor(isBusy, onOutsideChange) {
    this.#isBusy = isBusy;
    try {
      for (const key of Object.keys(localStorage)) this.#take(key, localStorage.getItem(key));
    } catch {
      // Storage is blocked, which the first save reports.
    }
    addEventListener("storage", ({ key, newValue }) => {
      if (key?.startsWith(PREFIX)) onOutsideChange(this.#take(key, newValue));
    });
  }

  get conversations() {
    return [...this.#conversations.values()].sort((a, b) => b.updated - a.updated);
  }

  get unreadable() {
    return [...this.#unreadable.values()];
  }

  /** @returns {ReadonlySet<Conversation>} */
  get unsaved() {
    return this.#unsaved;
  }

  isSavedWithoutImages(conversation) {
    return this.#savedWithoutImages.has(conversation);
  }

  find(id) {
    return this.#conversations.get(id);
  }

  // If the browser refuses, the conversation stays in memory and is listed in `unsaved`.
  save(conversation) {
    conversation.updated = Date.now();
    try {
      const stored = localStorage.getItem(PREFIX + conversation.id);
      if (stored !== null && parse(conversation.id, stored).conversation?.revision !== conversation.revision) {
        this.#branchOff(conversation, stored);
      }
      const stamps = { parent: conversation.revision, revision: randomId() };
      if (write({ ...conversation, ...stamps })) this.#savedWithoutImages.delete(conversation);
      else this.#savedWithoutImages.add(conversation);
      Object.assign(conversation, stamps);
      this.#unsaved.delete(conversation);
    } catch {
      this.#unsaved.add(conversation);
    }
    this.#conversations.set(conversation.id, conversation);
  }

  remove(id) {
    const conversation = this.find(id);
    if (conversation) this.#unsaved.delete(conversation);
    this.#conversations.delete(id);
    this.#unreadable.delete(id);
    try {
      localStorage.removeItem(PREFIX + id);
    } catch {
      // With storage blocked there is no record.
    }
    for (const waiting of [...this.#unsaved]) this.save(waiting);
  }

  // Leaves the id to the stored record, and gives this tab's conversation a new one.
  #branchOff(conversation, stored) {
    const key = PREFIX + conversation.id;
    this.#conversations.delete(conversation.id);
    Object.assign(conversation, { id: randomId(), title: `${conversation.title} (copy)`, revision: "" });
    this.#take(key, stored);
  }

  #take(key, text) {
    if (!key.startsWith(PREFIX)) return undefined;
    const id = key.slice(PREFIX.length);
    const ours = this.find(id);
    // Its next save finds the other record, and branches off.
    if (ours && (this.#isBusy(ours) || this.#unsaved.has(ours))) return undefined;
    this.#unreadable.delete(id);
    if (text === null) {
      this.#conversations.delete(id);
      return ours;
    }
    const { conversation, problem = "" } = parse(id, text);
    if (ours && conversation && [conversation.parent, conversation.revision].includes(ours.revision)) {
      return Object.assign(ours, conversation);
    }
    if (ours) {
      // The record was written without sight of ours: two tabs saved at the same moment.
      this.#branchOff(ours, text);
      this.save(ours);
    } else if (conversation) {
      this.#conversations.set(id, conversation);
    } else {
      this.#unreadable.set(id, { id, problem, text });
    }
    return ours;
  }
}
