// The controls for a chat's settings: the reasoning effort, and a dialog for the system prompt and sampling.

import { SAMPLING } from "../chats/chat.js";
import { byId, element } from "../dom.js";

/** @typedef {import("../chats/chat.js").Settings} Settings */

const LARGEST_WHOLE = 2 ** 31 - 1;

/** @type {(getSettings: () => Settings, change: (part: Partial<Settings>) => void) => void} */
export function setUpSettings(getSettings, change) {
  /** @type {HTMLInputElement[]} */
  const inputs = [];
  for (const { name, label, min, max = LARGEST_WHOLE, isWhole } of SAMPLING) {
    const step = isWhole ? 1 : "any";
    const input = element("input", { type: "number", name, min, max, step, placeholder: "Default" });
    inputs.push(input);
    byId("sampling").append(element("label", {}, label, input));
  }
  const dialog = byId("settings-dialog");
  byId("open-settings").onclick = () => {
    const { system, sampling } = getSettings();
    byId("system").value = system;
    for (const input of inputs) input.value = String(sampling[input.name] ?? "");
    dialog.showModal();
  };
  byId("reset-sampling").onclick = () => inputs.forEach((input) => (input.value = ""));
  byId("cancel-settings").onclick = () => dialog.close();
  dialog.querySelector("form").onsubmit = () => {
    const given = inputs.filter(({ value }) => value !== "").map((input) => [input.name, input.valueAsNumber]);
    change({ system: byId("system").value, sampling: Object.fromEntries(given) });
  };
  byId("effort").onchange = () => change({ effort: byId("effort").value });
}

/** @type {(settings: Settings, model?: import("../server/models.js").Model) => void} */
export function showSettings({ system, effort, sampling }, model) {
  if (byId("effort").value !== effort) byId("effort").value = effort;
  byId("effort").hidden = model?.canThink === false;
  const parts = [system.trim() && "a system prompt", Object.keys(sampling).length && "its own sampling"];
  const inForce = parts.filter(Boolean).join(" and ");
  byId("open-settings").classList.toggle("changed", inForce !== "");
  byId("open-settings").title = inForce ? `This chat has ${inForce}` : "System prompt and sampling";
}
