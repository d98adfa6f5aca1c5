// The API key, which is kept for as long as the tab is open.

import { byId } from "../dom.js";

const STORAGE_KEY = "sluice.key";

let key = "";
/** @type {Promise<boolean> | null} */
let question = null;

try {
  key = sessionStorage.getItem(STORAGE_KEY) ?? "";
} catch {
  // With storage blocked, each load of the page asks again.
}

export const currentKey = () => key;

/** @param {string} newKey */
function keep(newKey) {
  key = newKey;
  try {
    sessionStorage.setItem(STORAGE_KEY, key);
  } catch {
    // As above.
  }
}

/**
 * Resolves to whether there is another key to try. Requests that are refused together share one dialog.
 * @param {string} refusedKey
 */
export async function askForKey(refusedKey) {
  if (refusedKey !== key) return true;
  question ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-message").textContent = refusedKey
      ? "The server refused that key. Try again."
      : "Enter the key that the server was started with. It is kept until you close this tab.";
    byId("key").value = "";
    dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "use";
      if (given) keep(byId("key").value.trim());
      question = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return question;
}
