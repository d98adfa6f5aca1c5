// Ties the page's parts together: which chat is open, and what the controls do to it.

import { branchOf, childrenByParent, isBlank, newChat, newestLeaf } from "./chats/chat.js";
import { rescueAnswers } from "./chats/rescue.js";
import { Store } from "./chats/store.js";
import { Turns } from "./chats/turns.js";
import { announce, byId, hasTouchScreen, setText } from "./dom.js";
import { icon } from "./icons.js";
import { loadModel } from "./server/api.js";
import { Models } from "./server/models.js";
import { DraftBox, acceptDrops } from "./views/draft_box.js";
import { Editor } from "./views/editor.js";
import { showEngine } from "./views/engine.js";
import { manage, setUpTransfer } from "./views/manage.js";
import { showContext, showModels } from "./views/model_bar.js";
import { closeCoveringPanel, openPanel, setUpPanels } from "./views/panels.js";
import { setUpSettings, showSettings } from "./views/settings.js";
import { Sidebar } from "./views/sidebar.js";
import { Transcript } from "./views/transcript.js";

/**
 * @typedef {import("./chats/chat.js").Chat} Chat
 * @typedef {import("./chats/chat.js").Draft} Draft
 * @typedef {import("./chats/chat.js").Message} Message
 * @typedef {import("./server/run.js").Run} Run
 */

const DRAW_EVERY_MS = 50;
// The arrow keys pick each model that they pass, and those should not all be loaded.
const LOAD_AFTER_MS = 700;
/** @type {Draft} */
const BLANK = { content: "", files: [] };

let current = newChat();
/** @type {Editor | null} */
let editor = null;
/** @type {any} */
let status = null;
let loadFailure = "";
let drawTimer = 0;
let loadTimer = 0;

const models = new Models();
const model = () => models.choose(current.settings.model);
const canSee = () => model()?.canSee ?? true;
const store = new Store(followStore);
const turns = new Turns(store, drawSoon);
/** @type {WeakMap<Chat, Draft>} */
const drafts = new WeakMap();
const composer = new DraftBox("Message", canSee, send);
const sidebar = new Sidebar(store, { open, manage: (entry) => manage(store, entry) });
const transcript = new Transcript({ edit, retry, turnTo, readFile: (id) => store.fileData(current, id) });

function notice() {
  const wanted = current.settings.model;
  const standIn = model()?.id;
  return [
    store.loadProblem && `The saved chats cannot be opened: ${store.loadProblem}.`,
    store.unsaved.size &&
      "The browser's storage is full or blocked, so the chats marked in the list are not saved, or lack their files. " +
        "Export them before you close this tab, or delete others to make room.",
    wanted && standIn && wanted !== standIn && `The server no longer offers ${wanted}, so ${standIn} will answer.`,
    loadFailure,
  ].filter(Boolean).join(" ");
}

function draw() {
  const run = turns.runs.get(current);
  transcript.show(current, { run, model: run && models.choose(run.answer.model ?? "") }, editor);
  sidebar.show(current);
  showModels(models, model(), status);
  showContext(current, model());
  showSettings(current.settings, model());
  const stopHadFocus = document.activeElement === byId("stop");
  byId("send").hidden = Boolean(run);
  byId("stop").hidden = !run;
  if (stopHadFocus && !run) focusComposer();
  setText(byId("notice"), notice());
  byId("notice").hidden = !byId("notice").textContent;
  setText(byId("chat-title"), current.title || "New chat");
  document.title = current.title ? `${current.title} – Sluice` : "Sluice";
}

function drawSoon() {
  if (drawTimer) return;
  drawTimer = setTimeout(() => {
    drawTimer = 0;
    draw();
  }, DRAW_EVERY_MS);
}

function showAddress() {
  history.replaceState(null, "", store.find(current.id) ? `#${current.id}` : location.pathname);
}

const focusComposer = () => (hasTouchScreen() ? byId("scroller") : composer.text).focus();

/** @param {Draft[]} parts */
const joined = (...parts) => ({
  content: parts.map((part) => part.content).filter(Boolean).join("\n"),
  files: parts.flatMap((part) => part.files),
});

/** @param {Chat} chat */
function switchTo(chat) {
  if (chat !== current) {
    // Words typed into a chat that is not in the list would have no place to come back to.
    const draft = joined(drafts.get(chat) ?? BLANK, store.find(current.id) ? BLANK : composer.draft);
    drafts.set(current, composer.draft);
    composer.draft = draft;
    [current, editor, loadFailure] = [chat, null, ""];
  }
  showAddress();
  draw();
  transcript.jumpToEnd();
}

/**
 * @param {Chat} chat
 * @param {Message} [found] A message that a search has found.
 */
function open(chat, found) {
  const isElsewhere = found && chat.messages.includes(found) && !branchOf(chat).includes(found);
  if (isElsewhere && !turns.runs.has(chat)) store.save(chat, { leaf: newestLeaf(chat, found) });
  closeCoveringPanel();
  switchTo(chat);
  if (found) transcript.reveal(found);
  else focusComposer();
}

function openNew() {
  open(store.find(current.id) ? newChat(current.settings) : current);
}

function followStore() {
  for (const [chat, run] of turns.runs) if (!store.find(chat.id)) run.stop();
  if (current.messages.length && !store.find(current.id)) switchTo(newChat(current.settings));
  if (editor && !branchOf(current).includes(editor.message)) editor = null;
  draw();
}

/** @param {Partial<import("./chats/chat.js").Settings>} part */
function changeSettings(part) {
  const settings = { ...current.settings, ...part };
  if (store.find(current.id)) store.save(current, { settings });
  else current.settings = settings;
  draw();
}

function pickModel() {
  const id = byId("model").value;
  loadFailure = "";
  changeSettings({ model: id });
  clearTimeout(loadTimer);
  loadTimer = setTimeout(async () => {
    if (models.choose(id)?.state !== "stored") return;
    await loadModel(id).catch((error) => (loadFailure = `${id} could not be loaded: ${error.message}`));
    draw();
  }, LOAD_AFTER_MS);
}

/**
 * @param {(chat: Chat) => Promise<Run>} start
 * @returns {Promise<Run>}
 */
async function follow(start) {
  const chat = current;
  const id = model()?.id;
  // From now on the chat keeps its model, whatever becomes the server's default.
  if (id && id !== chat.settings.model) changeSettings({ model: id });
  const ended = start(chat);
  [editor, loadFailure] = [null, ""];
  announce("Waiting for the answer");
  switchTo(chat);
  focusComposer();
  const run = await ended;
  draw();
  if (chat === current) announce(run.answer.content);
  return run;
}

async function send() {
  await loaded;
  if (!(await composer.reading) || composer.isEmpty || turns.runs.has(current)) return;
  if (editor) return composer.complain("Send or cancel your edit first.");
  const [chat, { draft }] = [current, composer];
  composer.draft = BLANK;
  const { wasRefused, answer } = await follow(() => turns.ask(chat, chat.leaf, draft));
  // In a chat that is no longer open, the message stays, with the error under it.
  if (!wasRefused || !isBlank(answer) || chat !== current) return;
  composer.draft = joined(draft, composer.draft);
  await turns.takeBack(chat, answer);
  composer.complain(answer.error ?? "");
}

/** @param {Message} answer */
function retry(answer) {
  if (editor) editor.focus();
  else follow((chat) => turns.retry(chat, answer));
}

/** @param {Message} message */
async function edit(message) {
  if (editor) return editor.focus();
  const chat = current;
  const loading = (message.files ?? []).map(async (file) => ({ ...file, data: await store.fileData(chat, file.id) }));
  const files = await Promise.all(loading);
  if (chat !== current || turns.runs.has(chat)) return;
  editor = new Editor(message, files, { canSee, submit: submitEdit, cancel: cancelEdit });
  draw();
  editor.focus();
}

async function submitEdit() {
  const submitted = editor;
  if (!submitted || !(await submitted.box.reading) || submitted !== editor || submitted.box.isEmpty) return;
  const { message, box } = submitted;
  if (message.role === "user") return void follow((chat) => turns.ask(chat, message.parent, box.draft));
  editor = null;
  const edited = turns.rewrite(current, message, box.draft.content);
  draw();
  transcript.reveal(edited, ".edit");
}

function cancelEdit() {
  const message = editor?.message;
  editor = null;
  draw();
  if (message) transcript.reveal(message, ".edit");
}

/** @type {(message: Message, step: number) => void} */
function turnTo(message, step) {
  if (editor) return editor.focus();
  const siblings = childrenByParent(current).get(message.parent) ?? [];
  const index = siblings.indexOf(message) + step;
  store.save(current, { leaf: newestLeaf(current, siblings[index]) });
  draw();
  const isAtAnEnd = !siblings[index + step];
  transcript.reveal(siblings[index], `.versions > button${isAtAnEnd ? "" : step < 0 ? ":first-child" : ":last-child"}`);
  announce(`Version ${index + 1} of ${siblings.length}`);
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.isComposing || document.querySelector("dialog[open]")) return;
  if (event.key === "k" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    openPanel("history");
    byId("search").focus();
  } else if (event.key === "Escape" && !(event.target === byId("search") && byId("search").value)) {
    if (closeCoveringPanel()) return;
    if (editor) cancelEdit();
    else turns.runs.get(current)?.stop();
  }
}

for (const button of document.querySelectorAll("[data-icon]")) {
  button.prepend(icon(button.getAttribute("data-icon") ?? ""));
}
composer.text.id = "draft";
byId("composer").prepend(composer.node);
byId("effort").before(composer.attachButton);
byId("send").onclick = send;
byId("stop").onclick = () => turns.runs.get(current)?.stop();
byId("new-chat").onclick = openNew;
byId("search").oninput = draw;
byId("model").onchange = pickModel;
addEventListener("keydown", onKey);
addEventListener("beforeunload", (event) => store.unsaved.size && event.preventDefault());
acceptDrops(() => (editor?.message.role === "user" ? editor.box : composer));
setUpPanels();
setUpSettings(() => current.settings, changeSettings);
setUpTransfer(store);
focusComposer();

const openAddressed = () => switchTo(store.find(location.hash.slice(1)) ?? current);
const loaded = store.load().then(() => rescueAnswers(store)).then(openAddressed);
addEventListener("hashchange", () => loaded.then(openAddressed));
models.watch(
  () => current.settings.model,
  (latest) => {
    status = latest;
    showEngine(status);
    draw();
  },
);
