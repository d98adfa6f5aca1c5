// The server's routes that the page uses. Addresses are relative, so the page also works under a proxy's prefix.

import { askForKey, currentKey } from "./key.js";

export class ServerError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   * @param {boolean} isRefusal Whether the request itself is at fault, so that sending it again would not help.
   */
  constructor(message, status = 0, isRefusal = false) {
    super(message);
    this.status = status;
    this.isRefusal = isRefusal;
  }
}

/**
 * Ollama's routes give a string in place of an object. An error inside a stream has no status.
 * @type {(error: any, status?: number) => ServerError}
 */
function serverError(error, status = 0) {
  const message = (typeof error === "string" ? error : error?.message) || `The server answered with status ${status}.`;
  const advice = error?.code === "context_length_exceeded" ? ". Shorten the message or start a new chat." : "";
  const isRefusal = status ? [400, 413].includes(status) : error?.type === "invalid_request_error";
  return new ServerError(message + advice, status, isRefusal);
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
  throw serverError((await response.json().catch(() => null))?.error, response.status);
}

/**
 * @param {string} path
 * @param {object} body
 * @param {AbortSignal} [signal]
 */
function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body), signal }, true);
}

/** @type {(mayAskForKey: boolean) => Promise<any[]>} */
export const fetchModels = async (mayAskForKey) => (await (await request("v1/models", {}, mayAskForKey)).json()).data;

/** @type {(model: string) => Promise<any>} */
export async function fetchStatus(model) {
  return (await request(model ? `status?${new URLSearchParams({ model })}` : "status", {}, false)).json();
}

/** @param {string} model */
export async function loadModel(model) {
  // After a long wait the status has gone out as 200, and the body tells of a failure.
  const { error } = await (await post("api/generate", { model, stream: false })).json();
  if (error) throw serverError(error);
}

/** @param {any} body */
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

/**
 * Yields the chunks of a streamed chat completion, and throws unless they come to their proper end.
 * @param {object} fields
 * @param {AbortSignal} signal
 */
export async function* streamChat(fields, signal) {
  const body = { ...fields, stream: true, stream_options: { include_usage: true }, return_progress: true };
  const response = await post("v1/chat/completions", body, signal);
  for await (const line of lines(response.body)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw serverError(chunk.error);
    yield chunk;
  }
  throw new ServerError("The connection broke before the answer was complete.");
}
