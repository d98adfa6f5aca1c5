// Copies the chats of version 1 from local storage into the database.
//
// A chat, its images and the note that it was copied go in one transaction, so an interrupted or doubled migration
// does no harm. The original stays until the user deletes the chat: a tab with the old page may still be writing to
// it, and local storage has no lock under which it could be removed safely.

import { randomId } from "./chat.js";
import { deleteChat, putChat, result, transact } from "./database.js";

export const OLD_PREFIX = "sluice.chat.";

/**
 * The texts in local storage whose keys start with `prefix`, by the rest of the key.
 * @type {(prefix: string) => [string, string][]}
 */
export function localRecords(prefix) {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix));
    return keys.map((key) => [key.slice(prefix.length), localStorage.getItem(key) ?? ""]);
  } catch {
    return []; // Storage is blocked.
  }
}

/**
 * Resolves to the id of the chat that it wrote, if any.
 * @type {(bundle: import("./chat.js").Bundle, revision: string) => Promise<string | undefined>}
 */
export function migrate({ chat, files }, revision) {
  return transact("readwrite", async (tables) => {
    const note = (await result(tables.migrated.get(chat.id))) ?? { id: chat.id, revisions: [] };
    if (note.revisions.includes(revision)) return undefined;
    // The old page has gone on with the chat. If this page has too, both are kept.
    const stored = await result(tables.chats.get(note.id));
    const id = stored && !stored.isAsMigrated ? randomId() : note.id;
    const title = id === chat.id ? chat.title : `${chat.title} (copy)`;
    deleteChat(tables, id);
    putChat(tables, { chat: { ...chat, id, title }, files }, { isAsMigrated: true });
    tables.migrated.put({ id, revisions: [...note.revisions, revision] }, chat.id);
    return id;
  });
}

/**
 * So that a deleted chat leaves no text behind.
 * @param {string} id Of a chat, or the key of an original that could not be read.
 */
export async function removeOriginal(id) {
  for (const [oldId] of localRecords(OLD_PREFIX)) {
    const note = await transact("readonly", ({ migrated }) => result(migrated.get(oldId))).catch(() => undefined);
    if ([note?.id ?? oldId, OLD_PREFIX + oldId].includes(id)) localStorage.removeItem(OLD_PREFIX + oldId);
  }
}
