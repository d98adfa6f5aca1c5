// One answer on its way from the server.

import { branchOf, randomId } from "../chats/chat.js";
import { count, counted, speed } from "../format.js";
import { streamChat } from "./api.js";
import { chatRequest } from "./request.js";

/** @type {(usage: any, imagesLeftOut: number) => string} */
function statistics(usage, imagesLeftOut) {
  const reused = usage.prompt_tokens_details?.cached_tokens;
  const parts = [counted(usage.completion_tokens, "token")];
  if (usage.tokens_per_second) parts.push(speed(usage.tokens_per_second));
  if (reused) parts.push(`${count(reused)} of ${count(usage.prompt_tokens)} prompt tokens reused`);
  if (imagesLeftOut) parts.push(`${counted(imagesLeftOut, "earlier image")} left out for size`);
  return parts.join(" · ");
}

export class Run {
  /** @type {{total: number, cache: number, processed: number, time_ms: number} | null} */
  progress = null;
  // Whether the server found fault with the request itself.
  wasRefused = false;
  #controller = new AbortController();
  #settings;
  #branch;
  #imagesLeftOut = 0;

  /**
   * @param {import("../chats/chat.js").Chat} chat
   * @param {string} question The id of the message to answer.
   */
  constructor(chat, question) {
    this.#settings = chat.settings;
    this.#branch = branchOf(chat, question);
    /** @type {import("../chats/chat.js").Message} */
    this.answer = { id: randomId(), parent: question, role: "assistant", content: "", model: chat.settings.model };
  }

  stop() {
    this.#controller.abort();
  }

  /**
   * Fills the answer. A failure ends up in it too.
   * @type {(readFile: import("./request.js").ReadFile, onChange: () => void) => Promise<void>}
   */
  async complete(readFile, onChange) {
    const { signal } = this.#controller;
    try {
      const { fields, imagesLeftOut } = await chatRequest(this.#settings, this.#branch, readFile);
      this.#imagesLeftOut = imagesLeftOut;
      for await (const chunk of streamChat(fields, signal)) {
        this.#take(chunk);
        onChange();
      }
    } catch (error) {
      if (signal.aborted) this.answer.ending ??= "stopped";
      else Object.assign(this.answer, { ending: "failed", error: error.message });
      this.wasRefused = Boolean(error.isRefusal);
    }
  }

  /** @param {any} chunk */
  #take({ choices, prompt_progress: progress, usage }) {
    const { answer } = this;
    const { delta, finish_reason: ending } = choices?.[0] ?? {};
    if (progress) [this.progress, answer.tokens] = [progress, progress.total];
    if (delta?.reasoning_content) answer.reasoning = (answer.reasoning ?? "") + delta.reasoning_content;
    if (delta?.content) answer.content += delta.content;
    // A chunk is about a token. The exact count comes at the end.
    if (answer.tokens && (delta?.content || delta?.reasoning_content)) answer.tokens += 1;
    if (ending) answer.ending = ending;
    if (!usage?.prompt_tokens || !answer.ending) return;
    answer.statistics = statistics(usage, this.#imagesLeftOut);
    answer.tokens = usage.prompt_tokens + usage.completion_tokens;
    const isAtLimit = usage.completion_tokens >= this.#settings.sampling.max_tokens;
    if (answer.ending === "length" && isAtLimit) answer.ending = "limit";
  }
}
