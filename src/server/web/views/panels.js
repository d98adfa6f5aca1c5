// The two side panels. On a narrow screen they cover the chat, one at a time.

import { byId } from "../dom.js";

const NAMES = ["history", "engine"];
const wide = matchMedia("(min-width: 69rem)");

const coveringPanel = () => NAMES.find((name) => !wide.matches && !byId(name).hidden);

/** @type {(name: string, isOpen: boolean) => void} */
function setOpen(name, isOpen) {
  byId(name).hidden = !isOpen;
  byId(`toggle-${name}`).ariaExpanded = String(isOpen);
  byId("chat").inert = Boolean(coveringPanel());
  byId("backdrop").hidden = !coveringPanel();
}

/** @param {string} name */
export function openPanel(name) {
  if (!wide.matches) NAMES.forEach((other) => setOpen(other, false));
  setOpen(name, true);
  byId(name).querySelector(".close").focus();
}

// Returns whether there was one.
export function closeCoveringPanel() {
  const name = coveringPanel();
  if (!name) return false;
  setOpen(name, false);
  byId(`toggle-${name}`).focus();
  return true;
}

export function setUpPanels() {
  for (const name of NAMES) {
    byId(name).querySelector(".close").onclick = closeCoveringPanel;
    byId(`toggle-${name}`).onclick = () => (byId(name).hidden ? openPanel(name) : setOpen(name, false));
  }
  byId("backdrop").onclick = closeCoveringPanel;
  const reset = () => NAMES.forEach((name) => setOpen(name, wide.matches));
  wide.onchange = reset;
  reset();
}
