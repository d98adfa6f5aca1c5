// The page's IndexedDB database.

import { VERSION } from "./records.js";

/**
 * @typedef {object} Tables
 * @property {IDBObjectStore} chats One record a chat, without the bytes of its files, so that all load quickly.
 * @property {IDBObjectStore} files Data URLs, by [chat id, file id].
 * @property {IDBObjectStore} migrated What became of each record of version 1.
 */
const TABLES = ["chats", "files", "migrated"];

/** @type {Promise<IDBDatabase> | null} */
let connection = null;

/** @type {(request: IDBRequest) => Promise<any>} */
export function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @returns {Promise<IDBDatabase>} */
async function connect() {
  const request = indexedDB.open("sluice", VERSION);
  request.onupgradeneeded = () => TABLES.forEach((name) => request.result.createObjectStore(name));
  const database = await result(request);
  // An open connection would keep a newer page in another tab from upgrading.
  database.onversionchange = database.onclose = () => {
    database.close();
    connection = null;
  };
  return database;
}

/**
 * All of `work` reaches the disk, or none of it. Tabs take turns. It may wait for nothing but `result`.
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(tables: Tables) => T | Promise<T>} work
 * @returns {Promise<T>}
 */
export async function transact(mode, work) {
  connection ??= connect().catch((error) => {
    connection = null;
    throw error;
  });
  const transaction = (await connection).transaction(TABLES, mode, { durability: "strict" });
  const ended = new Promise((resolve) => (transaction.oncomplete = transaction.onabort = resolve));
  const [chats, files, migrated] = TABLES.map((name) => transaction.objectStore(name));
  let value;
  try {
    value = await work({ chats, files, migrated });
  } catch (error) {
    if (!transaction.error) transaction.abort();
    throw error;
  }
  if ((await ended).type === "abort") throw transaction.error ?? new Error("the write was interrupted");
  return value;
}

/** @type {(tables: Tables, bundle: import("./chat.js").Bundle, marks?: object) => void} */
export function putChat(tables, { chat, files }, marks = {}) {
  tables.chats.put({ version: VERSION, ...chat, ...marks }, chat.id);
  for (const [id, data] of files) tables.files.put(data, [chat.id, id]);
}

/** @type {(tables: Tables, id: string) => void} */
export function deleteChat(tables, id) {
  tables.chats.delete(id);
  // An array sorts after every string.
  tables.files.delete(IDBKeyRange.bound([id], [id, []]));
}
