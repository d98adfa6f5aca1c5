// The fields of the chat request for a branch.

/**
 * @typedef {import("../chats/chat.js").Attachment} Attachment
 * @typedef {import("../chats/chat.js").Message} Message
 * @typedef {(id: string) => Promise<string>} ReadFile
 */

// With base64's third on top, this leaves room for the text within the server's default limit on a request.
const REPLAYED_BYTES = 22 * 2 ** 20;

/**
 * Documents and the last message's images are always sent. Of the other images, the newest that fit beside them are.
 * @type {(messages: Message[]) => Set<Attachment>}
 */
function imagesToLeaveOut(messages) {
  const files = messages.flatMap((message) => message.files ?? []);
  const optional = files.filter((file) => file.kind === "image" && !messages.at(-1)?.files?.includes(file));
  let bytes = files.reduce((sum, file) => sum + (optional.includes(file) ? 0 : file.size), 0);
  const leftOut = new Set();
  for (const file of optional.reverse()) {
    if (bytes + file.size > REPLAYED_BYTES) leftOut.add(file);
    else bytes += file.size;
  }
  return leftOut;
}

/** @param {string} text */
const textPart = (text) => ({ type: "text", text });

/** @type {(file: Attachment, data: string) => object} */
function filePart({ kind, name }, data) {
  if (!data) return textPart(`[${name} was left out here, because the browser did not keep it.]`);
  if (kind === "image") return { type: "image_url", image_url: { url: data } };
  return { type: "file", file: { filename: name, file_data: data } };
}

/**
 * @param {import("../chats/chat.js").Settings} settings
 * @param {Message[]} branch
 * @param {ReadFile} readFile
 */
export async function chatRequest({ model, system, effort, sampling }, branch, readFile) {
  const leftOut = imagesToLeaveOut(branch);
  /** @type {object[]} */
  const messages = system.trim() ? [{ role: "system", content: system }] : [];
  for (const { role, content, reasoning, files = [] } of branch) {
    const parts = [];
    for (const file of files) {
      const note = "[An image was left out here, because the conversation's files are too large.]";
      parts.push(leftOut.has(file) ? textPart(note) : filePart(file, await readFile(file.id)));
    }
    if (parts.length) messages.push({ role, content: [...parts, textPart(content)] });
    else if (content) messages.push({ role, content, reasoning_content: reasoning });
  }
  const thinks = effort !== "none";
  const fields = {
    ...sampling,
    ...(model && { model }),
    messages,
    chat_template_kwargs: { enable_thinking: thinks },
    ...(thinks && effort && { reasoning_effort: effort }),
  };
  return { fields, imagesLeftOut: leftOut.size };
}
