// Renaming, exporting, importing and deleting chats.

import { exportJson, exportMarkdown, importChats } from "../chats/transfer.js";
import { byId, download, setText } from "../dom.js";
import { counted } from "../format.js";

/**
 * @typedef {import("../chats/chat.js").Chat} Chat
 * @typedef {import("../chats/store.js").Store} Store
 */

/** @param {string} title */
const fileStem = (title) => `sluice-${title.match(/[\p{L}\p{N}]+/gu)?.slice(0, 6).join("-") ?? "chat"}`;

/** @type {(done: string[], problems: string[]) => void} */
function report(done, problems) {
  setText(byId("transfer-done"), done.join(" "));
  setText(byId("transfer-problem"), problems.join(" "));
  byId("transfer-problem").hidden = problems.length === 0;
}

/** @type {(store: Store, chats: Chat[], stem: string) => Promise<void>} */
async function downloadJson(store, chats, stem) {
  try {
    let part = 0;
    for await (const blob of exportJson(store, chats)) download(`${stem}${++part > 1 ? `-${part}` : ""}.json`, blob);
  } catch (error) {
    report([], [`The export failed: ${error.message}`]);
  }
}

/** @type {(store: Store, files: File[]) => Promise<void>} */
async function importFiles(store, files) {
  const [done, problems] = [[], []].map(() => /** @type {string[]} */ ([]));
  report(["Importing…"], []);
  for (const file of files) {
    try {
      const { added, present } = await importChats(store, file);
      done.push(`Imported ${counted(added, "chat")} from ${file.name}${present ? `; ${present} already here` : ""}.`);
    } catch (error) {
      problems.push(`Nothing was imported from ${file.name}: ${error.message}.`);
    }
  }
  report(done, problems);
}

/** @param {Store} store */
export function setUpTransfer(store) {
  const chooser = byId("import-files");
  byId("import").onclick = () => chooser.click();
  chooser.onchange = () => {
    importFiles(store, [...chooser.files]);
    chooser.value = "";
  };
  byId("export-all").onclick = () => downloadJson(store, store.chats, "sluice-chats");
}

/** @type {(store: Store, entry: Chat | import("../chats/store.js").Unreadable) => void} */
export function manage(store, entry) {
  const dialog = byId("chat-dialog");
  const chat = "messages" in entry ? entry : null;
  const title = "messages" in entry ? entry.title : entry.problem;
  for (const part of dialog.querySelectorAll(".if-readable")) part.hidden = !chat;
  byId("unreadable-note").hidden = Boolean(chat);
  byId("chat-name").value = title;
  dialog.querySelector("form").onsubmit = () => chat && store.save(chat, { title: byId("chat-name").value.trim() });

  /** @type {(id: string, action: () => unknown) => void} */
  const offer = (id, action) => {
    byId(id).onclick = () => {
      dialog.close();
      action();
    };
  };
  offer("close-chat-dialog", () => {});
  offer("export-markdown", () => chat && download(`${fileStem(title)}.md`, exportMarkdown(chat)));
  offer("export-json", () =>
    "messages" in entry ? downloadJson(store, [entry], fileStem(title)) : download("sluice-record.json", entry.text),
  );
  offer("delete-chat", async () => {
    if (!confirm(`Delete “${title}”, with all its branches and files?`)) return;
    await store.remove(entry.id).catch((error) => report([], [`“${title}” was not deleted: ${error.message}`]));
  });
  dialog.showModal();
  byId("chat-name").select();
}
