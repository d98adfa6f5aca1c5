// A chat is a tree of messages. An edit or a retry adds a sibling, so nothing that was said is overwritten.

/**
 * @typedef {object} Attachment
 * @property {string} id
 * @property {string} name
 * @property {"image" | "document"} kind
 * @property {number} size In bytes.
 *
 * @typedef {Attachment & {data: string}} LoadedFile `data` is a data URL, or empty if the file was never saved.
 *
 * @typedef {{content: string, files: LoadedFile[]}} Draft
 *
 * @typedef {object} Message
 * @property {string} id
 * @property {string} parent Empty for a first message.
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {Attachment[]} [files]
 * @property {string} [reasoning]
 * @property {string} [ending] The finish reason, "limit", "stopped", "failed" or "edited". None if the page went away.
 * @property {string} [error]
 * @property {string} [statistics]
 * @property {string} [model]
 * @property {number} [tokens] Of the prompt and this answer together.
 *
 * @typedef {object} Settings
 * @property {string} model Empty for the server's default.
 * @property {string} system
 * @property {string} effort One of EFFORTS.
 * @property {Record<string, number>} sampling By the names in SAMPLING. The server fills in the others.
 *
 * @typedef {object} Chat
 * @property {string} id
 * @property {string} title
 * @property {number} updated
 * @property {Settings} settings
 * @property {Message[]} messages Each comes after its parent.
 * @property {string} leaf The last message of the branch that is shown.
 *
 * @typedef {{chat: Chat, files: Map<string, string>}} Bundle A chat with the data URLs of its attachments, by id.
 */

// The empty one thinks as hard as the model's template has it.
export const EFFORTS = ["", "none", "low", "medium", "high", "xhigh"];

// Fields of a chat request, with what the settings dialog needs to ask for them.
export const SAMPLING = [
  { name: "temperature", label: "Temperature", min: 0, max: 100 },
  { name: "top_k", label: "Top-k", min: 0, isWhole: true },
  { name: "top_p", label: "Top-p", min: 0, max: 1 },
  { name: "min_p", label: "Min-p", min: 0, max: 1 },
  { name: "repetition_penalty", label: "Repetition penalty", min: 0, max: 100 },
  { name: "presence_penalty", label: "Presence penalty", min: -100, max: 100 },
  { name: "frequency_penalty", label: "Frequency penalty", min: -100, max: 100 },
  { name: "seed", label: "Seed", min: 0, isWhole: true },
  { name: "max_tokens", label: "Token limit", min: 1, isWhole: true },
  { name: "thinking_budget", label: "Thinking budget", min: 0, isWhole: true },
];

const TITLE_CHARACTERS = 60;

// crypto.randomUUID is missing on pages that come over plain HTTP from another machine.
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(3)), (part) => part.toString(36)).join("");

/** @type {(settings?: Settings) => Chat} */
export function newChat(settings = { model: "", system: "", effort: "", sampling: {} }) {
  return { id: randomId(), title: "", updated: 0, settings, messages: [], leaf: "" };
}

/** @param {Draft} draft */
export function titleFor({ content, files }) {
  const words = content.trim().replace(/\s+/g, " ") || files[0].name;
  return [...words.slice(0, 2 * TITLE_CHARACTERS)].slice(0, TITLE_CHARACTERS).join("");
}

/** @param {Message} answer */
export const isBlank = (answer) => !answer.content && !answer.reasoning;

/** @type {(chat: Chat) => Attachment[]} */
export const attachmentsOf = (chat) => chat.messages.flatMap((message) => message.files ?? []);

/**
 * The messages from the first one down to `leaf`.
 * @type {(chat: Chat, leaf?: string) => Message[]}
 */
export function branchOf(chat, leaf = chat.leaf) {
  const branch = [];
  for (const message of [...chat.messages].reverse()) {
    if (message.id !== leaf) continue;
    branch.push(message);
    leaf = message.parent;
  }
  return branch.reverse();
}

/** @type {(chat: Chat) => Map<string, Message[]>} */
export function childrenByParent(chat) {
  const children = new Map();
  for (const message of chat.messages) {
    if (!children.has(message.parent)) children.set(message.parent, []);
    children.get(message.parent).push(message);
  }
  return children;
}

/**
 * The end of the newest branch that runs through a message.
 * @type {(chat: Chat, message: Message) => string}
 */
export function newestLeaf(chat, message) {
  const below = new Set([message.id]);
  for (const { id, parent } of chat.messages) if (below.has(parent)) below.add(id);
  return [...below][below.size - 1];
}
