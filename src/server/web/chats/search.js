// Finds chats by the words in their titles, messages and file names, on every branch.

import { branchOf } from "./chat.js";

/**
 * @typedef {import("./chat.js").Chat} Chat
 * @typedef {import("./chat.js").Message} Message
 * @typedef {{chat: Chat, message?: Message, excerpt?: [before: string, match: string, after: string]}} Hit
 */

const CHARACTERS_BEFORE = 16;
const CHARACTERS_AFTER = 60;

/** @param {Message} message */
const textOf = ({ content, files = [] }) => [content, ...files.map(({ name }) => name)].join(" ").normalize();

/** @type {(chat: Chat, words: RegExp[]) => Hit[]} */
function hitIn(chat, words) {
  const texts = [chat.title.normalize(), ...chat.messages.map(textOf)];
  if (!words.every((word) => texts.some((text) => word.test(text)))) return [];
  // A match on the branch that is shown spares a change of branch.
  for (const message of [...branchOf(chat), ...chat.messages]) {
    const text = textOf(message);
    const match = words[0].exec(text);
    if (!match) continue;
    const [start, end] = [match.index - CHARACTERS_BEFORE, match.index + match[0].length];
    const before = (start > 0 ? "…" : "") + text.slice(Math.max(0, start), match.index);
    return [{ chat, message, excerpt: [before, match[0], text.slice(end, end + CHARACTERS_AFTER)] }];
  }
  return [{ chat }];
}

/** @type {(chats: Chat[], query: string) => Hit[]} */
export function search(chats, query) {
  const literal = (/** @type {string} */ word) => new RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");
  const words = query.normalize().match(/\S+/g)?.map(literal);
  return chats.flatMap((chat) => (words ? hitIn(chat, words) : [{ chat }]));
}
