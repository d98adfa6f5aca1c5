// Ties the page's parts together: which conversation is open, and what the controls do to it.

import { byId, setText } from "./dom.js";
import { ImageTray } from "./images.js";
import { watchEngine } from "./monitor.js";
import { Run, isBlank } from "./run.js";
import { showHistory } from "./sidebar.js";
import { Store, newConversation } from "./store.js";
import { Transcript } from "./transcript.js";

const DRAW_EVERY_MS = 50;
const SAVE_EVERY_MS = 2000;
const TITLE_CHARACTERS = 60;
const NOT_SAVED =
  "The browser's storage is full or blocked, so the conversations listed in red are not saved. " +
  "Download them before you close this tab, or delete others to make room.";
const IMAGES_NOT_SAVED = "The browser's storage has no room for this conversation's images, so only its text is saved.";
const BLANK = { content: "", images: [] };

const draft = byId("draft");
const tray = new ImageTray();
const wide = matchMedia("(min-width: 69rem)");
/** @type {Map<import("./store.js").Conversation, Run>} */
const runs = new Map();
const drafts = new WeakMap();
const store = new Store((conversation) => runs.has(conversation), followOtherTab);
const transcript = new Transcript({ retry, edit: startEditing });
let current = store.find(location.hash.slice(1)) ?? newConversation("", true);
let drawTimer = 0;
// What the message box held before it was given the last message to edit.
let draftBeforeEdit = null;

function draw(jumpToEnd = false) {
  const run = runs.get(current);
  transcript.show(current.messages, run, jumpToEnd);
  showHistory(store, current, { open, remove });
  byId("send").hidden = Boolean(run);
  byId("stop").hidden = !run;
  byId("editing").hidden = draftBeforeEdit === null;
  const notice = store.unsaved.size ? NOT_SAVED : store.isSavedWithoutImages(current) ? IMAGES_NOT_SAVED : "";
  byId("notice").hidden = !notice;
  setText(byId("notice"), notice);
  document.title = current.title ? `${current.title} – Sluice` : "Sluice";
  const hash = store.find(current.id) ? `#${current.id}` : "";
  if (hash !== location.hash) history.replaceState(null, "", hash || location.pathname);
}

function drawSoon() {
  if (drawTimer) return;
  drawTimer = setTimeout(() => {
    drawTimer = 0;
    draw();
  }, DRAW_EVERY_MS);
}

const getDraft = () => ({ content: draft.value, images: tray.images });

function setDraft({ content, images = [] }) {
  draft.value = content;
  tray.images = images;
  fitDraft();
}

function fitDraft() {
  draft.style.height = "auto";
  draft.style.height = `${draft.scrollHeight}px`;
}

function setOpen(name, isOpen) {
  byId(name).hidden = !isOpen;
  byId(`toggle-${name}`).ariaExpanded = String(isOpen);
}

function resetPanels() {
  setOpen("history", wide.matches);
  setOpen("engine", wide.matches);
}

function showSettings() {
  byId("thinking").checked = current.thinking;
  byId("system").value = current.system;
  setOpen("system", current.system !== "");
}

function open(conversation) {
  stopEditing();
  if (conversation !== current) {
    // Words typed into a chat that was never sent have no entry in the list to come back to.
    const parts = [drafts.get(conversation) ?? BLANK, current.messages.length ? BLANK : getDraft()];
    drafts.set(current, getDraft());
    const content = parts.map((part) => part.content).filter(Boolean).join("\n");
    setDraft({ content, images: parts.flatMap((part) => part.images) });
  }
  current = conversation;
  showSettings();
  if (!wide.matches) resetPanels();
  draw(true);
  draft.focus();
}

function openNew() {
  open(current.messages.length ? newConversation(current.system, current.thinking) : current);
}

function remove(id) {
  const conversation = store.find(id);
  if (conversation) {
    runs.get(conversation)?.stop();
    runs.delete(conversation);
  }
  store.remove(id);
  if (conversation === current) openNew();
  draw();
}

function followOtherTab(conversation) {
  if (conversation === current) {
    stopEditing();
    showSettings();
  }
  draw();
}

// `earlier` is the answer that a retry replaces. It comes back if the retry brings nothing.
async function answer(conversation, earlier) {
  const run = new Run(conversation);
  const save = () => {
    if (runs.has(conversation) && !(earlier && isBlank(run.answer))) store.save(conversation);
  };
  runs.set(conversation, run);
  const completed = run.complete(drawSoon);
  const saver = setInterval(save, SAVE_EVERY_MS);
  addEventListener("pagehide", save);
  save();
  setText(byId("announcer"), "");
  draw(true);
  draft.focus();

  await completed;
  clearInterval(saver);
  removeEventListener("pagehide", save);
  if (!runs.delete(conversation)) return;
  if (earlier && isBlank(run.answer)) conversation.messages.splice(-1, 1, { ...earlier, error: run.answer.error });
  store.save(conversation);
  const stopHadFocus = document.activeElement === byId("stop");
  draw();
  if (stopHadFocus) draft.focus();
  if (conversation === current) setText(byId("announcer"), run.answer.content);
}

function send() {
  const { content, images } = getDraft();
  if ((!content.trim() && !images.length) || runs.has(current)) return;
  if (draftBeforeEdit === null) setDraft(BLANK);
  else current.messages.splice(-2);
  stopEditing();
  if (!current.messages.length) {
    current.title = [...content.trim().replace(/\s+/g, " ")].slice(0, TITLE_CHARACTERS).join("") || "Image";
  }
  current.messages.push({ role: "user", content, ...(images.length && { images }) });
  answer(current, undefined);
}

function retry() {
  stopEditing();
  const earlier = current.messages.pop();
  answer(current, isBlank(earlier) ? undefined : earlier);
}

function startEditing() {
  draftBeforeEdit ??= getDraft();
  setDraft(current.messages[current.messages.length - 2]);
  draw();
  draft.focus();
}

function stopEditing() {
  if (draftBeforeEdit !== null) setDraft(draftBeforeEdit);
  draftBeforeEdit = null;
}

function cancelEditing() {
  stopEditing();
  draw();
  draft.focus();
}

function changeSettings() {
  Object.assign(current, { system: byId("system").value, thinking: byId("thinking").checked });
  if (store.find(current.id)) store.save(current);
  draw();
}

const coveringPanel = () => ["history", "engine"].find((name) => !wide.matches && !byId(name).hidden);

function closePanel(name) {
  setOpen(name, false);
  byId(`toggle-${name}`).focus();
}

function escape() {
  const panel = coveringPanel();
  if (panel) closePanel(panel);
  else if (draftBeforeEdit !== null) cancelEditing();
  else runs.get(current)?.stop();
}

for (const name of ["history", "engine", "system"]) {
  const close = byId(name).querySelector(".close");
  close?.addEventListener("click", () => closePanel(name));
  byId(`toggle-${name}`).onclick = () => {
    const opening = byId(name).hidden;
    if (close && !wide.matches) resetPanels();
    setOpen(name, opening);
    if (opening) (close ?? byId(name)).focus();
  };
}
document.querySelector("main")?.addEventListener("pointerdown", () => coveringPanel() && resetPanels());
wide.onchange = resetPanels;

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
draft.oninput = fitDraft;
draft.onkeydown = (event) => {
  // While an input method composes, Enter belongs to it. Safari tells only by this key code.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  send();
};
byId("stop").onclick = () => runs.get(current)?.stop();
byId("new-chat").onclick = openNew;
byId("cancel-edit").onclick = cancelEditing;
byId("system").onchange = changeSettings;
byId("thinking").onchange = changeSettings;
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && !byId("key-dialog").open) escape();
});
addEventListener("beforeunload", (event) => {
  if (store.unsaved.size) event.preventDefault();
});

resetPanels();
open(current);
watchEngine();
