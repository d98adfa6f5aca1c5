// What the server offers and how it is doing, polled every second.

import { fetchModels, fetchStatus } from "./api.js";

/**
 * @typedef {object} Model The optional parts are known only once it is loaded.
 * @property {string} id
 * @property {"stored" | "loading" | "loaded"} state
 * @property {number} progress
 * @property {boolean} [canSee]
 * @property {boolean} [canThink]
 * @property {number} [context]
 */

const POLL_MS = 1000;

/** @type {(entry: any) => Model} */
function readModel({ id, context_length: context, sluice: { state = "loaded", progress = 0, ...traits } = {} }) {
  const known = state === "loaded" && { context, canSee: traits.can_see, canThink: traits.can_think };
  return { id, state, progress, ...known };
}

export class Models {
  /** @type {Model[] | null} Those that can chat, the default first. Null until the server has answered. */
  offered = null;
  // Why the last poll failed, if it did.
  problem = "";

  /**
   * The model that answers a chat which asks for `id`.
   * @type {(id: string) => Model | undefined}
   */
  choose(id) {
    return this.offered?.find((model) => model.id === id) ?? this.offered?.[0];
  }

  /**
   * Only the first poll asks for a key, so that a dismissed dialog stays away until a message needs it.
   * @param {() => string} wanted The open chat's model.
   * @param {(status: any) => void} onPoll Gets null after a failure.
   */
  async watch(wanted, onPoll, isFirst = true) {
    try {
      if (isFirst || !document.hidden) onPoll(await this.#poll(wanted, isFirst));
    } finally {
      setTimeout(() => this.watch(wanted, onPoll, false), POLL_MS);
    }
  }

  /** @type {(wanted: () => string, mayAskForKey: boolean) => Promise<any>} */
  async #poll(wanted, mayAskForKey) {
    try {
      const entries = await fetchModels(mayAskForKey);
      const offered = entries.filter(({ sluice }) => (sluice?.task ?? "generate") === "generate").map(readModel);
      const model = offered.find(({ id }) => id === wanted()) ?? offered[0];
      const status = await fetchStatus(model?.id ?? "");
      if (model && status.model) {
        model.canSee ??= status.model.can_see;
        model.canThink ??= status.model.can_think;
      }
      [this.offered, this.problem] = [offered, ""];
      return status;
    } catch (error) {
      this.problem = error.status === 401 ? "Needs an API key" : error.status ? error.message : "Not connected";
      return null;
    }
  }
}
