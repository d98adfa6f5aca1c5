// Nodes are made from names and text. Nothing is ever parsed as HTML.

import { icon } from "./icons.js";

/** @type {(id: string) => any} */
export const byId = (id) => document.getElementById(id);

/** @type {(tag: string, properties?: object, ...children: (Node | string)[]) => any} */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @type {(label: string, onclick: () => unknown) => HTMLButtonElement} */
export const quietButton = (label, onclick) =>
  element("button", { type: "button", className: "quiet", onclick }, label);

/** @type {(name: string, label: string, onclick: () => unknown) => HTMLButtonElement} */
export const iconButton = (name, label, onclick) =>
  element("button", { type: "button", className: "quiet square", title: label, ariaLabel: label, onclick }, icon(name));

// On a touch screen, the focus in a text box brings up a keyboard over half the page.
export const hasTouchScreen = () => matchMedia("(pointer: coarse)").matches;

/**
 * Tells a screen reader.
 * @param {string} text
 */
export const announce = (text) => setText(byId("announcer"), text);

/**
 * Leaves equal text alone, so that a selection in it survives.
 * @type {(node: Node, text: string) => void}
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @param {string} text */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that came over plain HTTP from another machine has no clipboard API.
  const fill = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!copied) throw new Error("The browser refused to copy.");
}

/** @type {(label: string, getText: () => string) => HTMLButtonElement} */
export function copyButton(label, getText) {
  const button = iconButton("copy", label, async () => {
    const outcome = await copy(getText()).then(() => "Copied", () => "Could not copy");
    button.replaceChildren(outcome);
    announce(outcome);
    setTimeout(() => button.replaceChildren(icon("copy")), 2000);
  });
  return button;
}

/** @type {(name: string, content: BlobPart) => void} */
export function download(name, content) {
  // With this type, no browser would run the content as a page of this site.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
