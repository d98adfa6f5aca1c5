// The model picker, what the model is doing, and how full its context is.

import { branchOf } from "../chats/chat.js";
import { byId, element, setText } from "../dom.js";
import { count } from "../format.js";

/**
 * @typedef {import("../server/models.js").Model} Model
 * @typedef {import("../server/models.js").Models} Models
 */

const NEARLY_FULL = 0.85;

/** @type {(models: Models, model: Model | undefined, status: any) => string} */
function activityOf({ offered, problem }, model, status) {
  if (problem || !offered) return problem || "Connecting";
  if (!model) return "No model to chat with";
  if (model.state === "loading") return `Loading ${count(100 * model.progress)}%`;
  if (model.state === "stored") return "Not loaded";
  const { queued, prefilling, decoding } = status?.scheduler ?? {};
  const work = decoding ? "Writing" : prefilling ? "Reading" : "Ready";
  return queued ? `${work}, ${queued} waiting` : work;
}

/** @type {(models: Models, model: Model | undefined, status: any) => void} */
export function showModels(models, model, status) {
  /** @type {HTMLSelectElement} */
  const picker = byId("model");
  const ids = (models.offered ?? []).map(({ id }) => id);
  // New options would close a list that is open.
  if (JSON.stringify(ids) !== JSON.stringify(Array.from(picker.options, ({ value }) => value))) {
    picker.replaceChildren(...ids.map((value) => element("option", { value }, value)));
  }
  if (model && picker.value !== model.id) picker.value = model.id;
  picker.hidden = !model;
  setText(byId("activity"), activityOf(models, model, status));
  byId("activity").className = models.problem ? "down" : (model?.state ?? "stored");
  byId("loading").hidden = model?.state !== "loading";
  byId("loading").value = model?.progress ?? 0;
}

/** @type {(chat: import("../chats/chat.js").Chat, model?: Model) => void} */
export function showContext(chat, model) {
  // Only the server can count, so the figure is that of the last answer.
  const used = branchOf(chat).filter(({ tokens }) => tokens).pop()?.tokens;
  const limit = model?.context;
  byId("context").hidden = !used || !limit;
  if (!used || !limit) return;
  const exact = `${count(used)} of ${count(limit)} tokens of context used`;
  const short = new Intl.NumberFormat("en", { notation: "compact" }).format;
  Object.assign(byId("context-meter"), { max: limit, value: used, ariaValueText: exact });
  setText(byId("context-text"), `${short(used)}/${short(limit)}`);
  byId("context").title = exact;
  byId("context").classList.toggle("full", used >= NEARLY_FULL * limit);
}
