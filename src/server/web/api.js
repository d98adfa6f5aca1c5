// The server's routes that the page uses. Addresses are relative, so the page also works under a proxy's prefix.

import { askForKey, currentKey } from "./key.js";

export class ServerError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

function explain(error) {
  const overflow = error.code === "context_length_exceeded";
  return overflow ? `${error.message}. Shorten the message or start a new chat.` : error.message;
}

/** @type {(path: string, init: RequestInit, mayAskForKey: boolean) => Promise<Response>} */
async function request(path, init, mayAskForKey) {
  const key = currentKey();
  const headers = { ...init.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...init, headers, cache: "no-store" }).catch(() => {
    throw new ServerError("The server cannot be reached. Is “sluice serve” running?");
  });
  if (response.ok) return response;
  if (response.status === 401 && mayAskForKey && (await askForKey(key))) return request(path, init, true);
  const error = (await response.json().catch(() => null))?.error;
  const message = error?.message ? explain(error) : `The server answered with status ${response.status}.`;
  throw new ServerError(message, response.status);
}

export async function fetchStatus(mayAskForKey) {
  return (await request("status", {}, mayAskForKey)).json();
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const parts = (unfinished + value).split("\n");
    unfinished = parts.pop() ?? "";
    yield* parts;
  }
}

// Yields the chunks of a streamed chat completion, and throws unless they come to their proper end.
export async function* streamChat(messages, thinking, signal) {
  const body = JSON.stringify({
    messages,
    stream: true,
    stream_options: { include_usage: true },
    return_progress: true,
    chat_template_kwargs: { enable_thinking: thinking },
  });
  const init = { method: "POST", headers: { "Content-Type": "application/json" }, body, signal };
  const response = await request("v1/chat/completions", init, true);
  for await (const line of lines(response.body)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ServerError(explain(chunk.error));
    yield chunk;
  }
  throw new ServerError("The connection broke before the answer was complete.");
}
