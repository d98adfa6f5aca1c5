// Export and import.

import { attachmentsOf, branchOf, randomId } from "./chat.js";
import { VERSION, check, checkVersion, list, readChat, readVersion1 } from "./records.js";

/**
 * @typedef {import("./chat.js").Chat} Chat
 * @typedef {import("./chat.js").Bundle} Bundle
 * @typedef {import("./store.js").Store} Store
 */

// Browsers hold no string much longer than this.
const MAX_IMPORT_MIB = 500;
const EXPORT_PART_BYTES = 200 * 2 ** 20;
const DATA_URL_START = /^data:[\w.+-]+\/[\w.+-]+;base64,/;

/** @type {(store: Store, chat: Chat) => Promise<Map<string, string>>} */
async function filesOf(store, chat) {
  const files = new Map();
  for (const { id } of attachmentsOf(chat)) {
    const data = await store.fileData(chat, id);
    if (data) files.set(id, data);
  }
  return files;
}

/**
 * Yields one file, or several where one would be too large to import.
 * @param {Store} store
 * @param {Chat[]} chats
 */
export async function* exportJson(store, chats) {
  /** @param {BlobPart[]} parts */
  const wrapped = (parts) => new Blob([`{"version":${VERSION},"chats":[\n`, ...parts, "\n]}\n"]);
  /** @type {BlobPart[]} */
  let parts = [];
  let size = 0;
  for (const chat of chats) {
    const part = new Blob([JSON.stringify({ ...chat, files: Object.fromEntries(await filesOf(store, chat)) })]);
    if (parts.length && size + part.size > EXPORT_PART_BYTES) {
      yield wrapped(parts);
      [parts, size] = [[], 0];
    }
    parts.push(parts.length ? ",\n" : "", part);
    size += part.size;
  }
  yield wrapped(parts);
}

/**
 * The branch that is shown, for people to read.
 * @param {Chat} chat
 */
export function exportMarkdown(chat) {
  const turns = branchOf(chat).flatMap(({ role, content, files = [] }) => [
    role === "user" ? "## You" : "## Assistant",
    ...files.map(({ name }) => `Attached: ${name}`),
    content,
  ]);
  const system = chat.settings.system ? ["## System prompt", chat.settings.system] : [];
  return new Blob([[`# ${chat.title}`, ...system, ...turns].filter(Boolean).join("\n\n"), "\n"]);
}

/**
 * Windows programs save text as UTF-16, or with a byte order mark.
 * @param {File} file
 */
async function parseJson(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()] ?? "utf-8";
  try {
    return JSON.parse(new TextDecoder(encoding, { fatal: true }).decode(bytes));
  } catch (error) {
    throw new Error(error instanceof SyntaxError ? `it is not JSON (${error.message})` : "it is not Unicode text");
  }
}

/** @type {(record: any) => Bundle} */
function readExported(record) {
  const chat = readChat(record);
  const given = new Map(Object.entries(record.files ?? {}));
  const ids = attachmentsOf(chat).map(({ id }) => id).filter((id) => given.has(id));
  return { chat: { ...chat, id: randomId() }, files: new Map(ids.map((id) => [id, given.get(id)])) };
}

/** @type {(bundle: Bundle) => Bundle} */
function withFilesChecked(bundle) {
  for (const { id, name } of attachmentsOf(bundle.chat)) {
    const data = bundle.files.get(id);
    const isSound = typeof data === "string" && DATA_URL_START.test(data);
    check(data === undefined || isSound, `the data of “${name}” is not a base64 data URL`);
  }
  return bundle;
}

/** @type {(record: any) => Bundle[]} */
function readBundles(record) {
  if (record?.version === 1) return [withFilesChecked(readVersion1(randomId(), record))];
  checkVersion(record, VERSION);
  return list(record.chats, "“chats”").map((each, index) => {
    try {
      return withFilesChecked(readExported(each));
    } catch (error) {
      throw new Error(`in chat ${index + 1}, ${error.message}`);
    }
  });
}

/** @type {(store: Store, bundle: Bundle) => Promise<boolean>} */
async function isPresent(store, { chat, files }) {
  const substance = (/** @type {Chat} */ each) => JSON.stringify(readChat({ ...each, id: "", leaf: chat.leaf }));
  for (const other of store.chats) {
    if (other.updated !== chat.updated || !other.messages.some(({ id }) => id === chat.leaf)) continue;
    if (substance(other) !== substance(chat)) continue;
    const present = await filesOf(store, other);
    if ([...files].every(([id, data]) => present.get(id) === data)) return true;
  }
  return false;
}

/**
 * Adds every chat of the file that is not here yet, or throws and adds none. It never changes a chat that is here.
 * @type {(store: Store, file: File) => Promise<{added: number, present: number}>}
 */
export async function importChats(store, file) {
  check(file.size <= MAX_IMPORT_MIB * 2 ** 20, `it is larger than ${MAX_IMPORT_MIB} MiB`);
  const bundles = readBundles(await parseJson(file));
  const fresh = [];
  for (const bundle of bundles) if (!(await isPresent(store, bundle))) fresh.push(bundle);
  await store.add(fresh).catch((error) => {
    throw new Error(`the browser's storage is full or blocked (${error.name})`);
  });
  return { added: fresh.length, present: bundles.length - fresh.length };
}
