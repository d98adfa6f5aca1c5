// Reads chats from storage and from files, neither of which is trusted. Only known fields are copied, so nothing of
// unknown shape or depth gets further.

import { EFFORTS, SAMPLING } from "./chat.js";

/** @typedef {import("./chat.js").Chat} Chat */
/** @typedef {import("./chat.js").Message} Message */

export const VERSION = 2;
const MAX_MESSAGES = 20_000;

export class NewerVersionError extends Error {}

/** @type {(holds: boolean, problem: string) => void} */
export function check(holds, problem) {
  if (!holds) throw new Error(problem);
}

/** @type {(value: any, name: string) => string} */
function text(value, name) {
  check(typeof value === "string", `${name} is not text`);
  return value;
}

/** @type {(value: any, name: string) => number} */
function number(value, name) {
  check(Number.isFinite(value), `${name} is not a number`);
  return value;
}

/** @type {(value: any, name: string) => any[]} */
export function list(value, name) {
  check(Array.isArray(value), `${name} is not a list`);
  check(value.length <= MAX_MESSAGES, `${name} has more than ${MAX_MESSAGES.toLocaleString("en")} entries`);
  return value;
}

/** @type {(record: any, wanted: number) => void} */
export function checkVersion(record, wanted) {
  if (record?.version > VERSION) throw new NewerVersionError("it comes from a newer Sluice");
  check(record?.version === wanted, "it is not a chat of Sluice's page");
}

/** @type {(file: any, place: string) => import("./chat.js").Attachment} */
function readAttachment(file, place) {
  check(["image", "document"].includes(file?.kind), `${place} is neither an image nor a document`);
  return {
    id: text(file.id, `the id of ${place}`),
    name: text(file.name, `the name of ${place}`),
    kind: file.kind,
    size: number(file.size, `the size of ${place}`),
  };
}

/** @type {(record: any, index: number) => Message} */
function readMessage(record, index) {
  const place = `message ${index + 1}`;
  check(["user", "assistant"].includes(record?.role), `the role of ${place} is neither user nor assistant`);
  /** @type {any} */
  const message = { role: record.role };
  for (const name of ["id", "parent", "content"]) message[name] = text(record[name], `the ${name} of ${place}`);
  for (const name of ["reasoning", "ending", "error", "statistics", "model"]) {
    if (record[name] != null) message[name] = text(record[name], `the ${name} of ${place}`);
  }
  if (record.tokens != null) message.tokens = number(record.tokens, `the token count of ${place}`);
  const files = list(record.files ?? [], `“files” of ${place}`);
  if (files.length) message.files = files.map((file) => readAttachment(file, `a file of ${place}`));
  return message;
}

/** @type {(record: any) => import("./chat.js").Settings} */
function readSettings(record) {
  check(EFFORTS.includes(record?.effort), "the reasoning effort is unknown");
  const given = SAMPLING.filter(({ name }) => record.sampling?.[name] != null);
  return {
    model: text(record.model, "the model"),
    system: text(record.system, "the system prompt"),
    effort: record.effort,
    sampling: Object.fromEntries(given.map(({ name }) => [name, number(record.sampling[name], name)])),
  };
}

/** @type {(record: any) => Chat} */
export function readChat(record) {
  const messages = list(record?.messages, "“messages”").map(readMessage);
  // With parents first, there can be no cycle.
  const ids = new Set([""]);
  messages.forEach(({ id, parent }, index) => {
    check(!ids.has(id), `message ${index + 1} has no id of its own`);
    check(ids.has(parent), `message ${index + 1} follows a message that is not before it`);
    ids.add(id);
  });
  check(ids.has(record.leaf) && Boolean(record.leaf || !messages.length), "the message to end on is missing");
  check(!Number.isNaN(new Date(number(record.updated, "the date")).getTime()), "the date is out of range");
  return {
    id: text(record.id, "the id"),
    title: text(record.title, "the title"),
    updated: record.updated,
    settings: readSettings(record.settings),
    messages,
    leaf: record.leaf,
  };
}

/** @type {(record: any) => Chat} */
export function readStoredChat(record) {
  checkVersion(record, VERSION);
  return readChat(record);
}

/**
 * Version 1 had one branch, a thinking switch, and images inside the messages. One that had not fit was left empty.
 * @type {(id: string, record: any) => import("./chat.js").Bundle}
 */
export function readVersion1(id, record) {
  checkVersion(record, 1);
  const revision = text(record.revision, "the revision");
  const idAt = (/** @type {number} */ index) => (index < 0 ? "" : `${revision}-${index}`);
  const files = new Map();
  const messages = list(record.messages, "“messages”").map((message, index) => {
    const images = list(message?.images ?? [], `“images” of message ${index + 1}`).map((url, position) => {
      const fileId = `${idAt(index)}-${position}`;
      if (text(url, `an image of message ${index + 1}`)) files.set(fileId, url);
      const size = Math.floor(((url.length - url.indexOf(",") - 1) * 3) / 4);
      return { id: fileId, name: `Image ${position + 1}`, kind: "image", size };
    });
    return { ...message, id: idAt(index), parent: idAt(index - 1), files: images };
  });
  const settings = { model: "", system: record.system, effort: record.thinking === false ? "none" : "" };
  return { chat: readChat({ ...record, id, settings, messages, leaf: idAt(messages.length - 1) }), files };
}
