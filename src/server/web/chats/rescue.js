// The last words of an answer whose tab is closing. A write to the database would not finish by then, but one to
// local storage does.

import { localRecords } from "./migration.js";

const PREFIX = "sluice.answer.";

/** @param {import("./chat.js").Message} answer */
export function leaveBehind({ id, content, reasoning = "" }) {
  try {
    localStorage.setItem(PREFIX + id, JSON.stringify([content, reasoning]));
  } catch {
    // The database has all but the last two seconds.
  }
}

/** @param {import("./store.js").Store} store */
export async function rescueAnswers(store) {
  for (const [id, text] of localRecords(PREFIX)) {
    const chat = store.chats.find(({ messages }) => messages.some((message) => message.id === id));
    const answer = chat?.messages.find((message) => message.id === id);
    try {
      const [content, reasoning] = JSON.parse(text).map(String);
      if (chat && answer && !answer.ending && content.startsWith(answer.content)) {
        Object.assign(answer, { content }, reasoning && { reasoning });
        await store.save(chat, { written: [answer] });
      }
    } catch {
      // Damaged, so the database's text stands.
    }
    localStorage.removeItem(PREFIX + id);
  }
}
