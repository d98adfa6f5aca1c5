// One message, with its controls.

import { isBlank } from "../chats/chat.js";
import { copyButton, element, iconButton, setText } from "../dom.js";
import { count, counted, duration } from "../format.js";
import { MarkdownView } from "../text/markdown.js";
import { attachmentView } from "./attachment.js";

/**
 * @typedef {import("../chats/chat.js").Message} Message
 * @typedef {import("../server/run.js").Run} Run
 * @typedef {import("../server/models.js").Model} Model
 *
 * @typedef {object} Actions
 * @property {(message: Message) => void} edit
 * @property {(message: Message) => void} retry
 * @property {(message: Message, step: number) => void} turnTo Shows an earlier or a later sibling.
 * @property {(id: string) => Promise<string>} readFile
 *
 * @typedef {{siblings: Message[], run?: Run, model?: Model}} State
 * @typedef {{node: HTMLElement, update: (state: State) => void}} View
 */

const REMARKS = new Map([
  [undefined, "Unfinished"],
  ["stopped", "Stopped"],
  ["edited", "Edited by you"],
  ["length", "Cut off: the context is full"],
  ["limit", "Cut off at this chat's token limit"],
]);

/** @type {(progress: Run["progress"], model?: Model) => {text: string, done?: number}} */
function stageOf(progress, model) {
  if (!progress && model?.state === "loading") {
    return { text: `Loading ${model.id}: ${count(100 * model.progress)}%`, done: model.progress };
  }
  if (!progress) return { text: "Waiting for the model" };
  const { total, cache, processed, time_ms: milliseconds } = progress;
  if (processed >= total) return { text: "Starting the answer", done: 1 };
  const parts = [`Reading the prompt: ${count(processed)} of ${count(total)} tokens`];
  if (cache > 0) parts.push(`${count(cache)} reused`);
  if (processed > cache && milliseconds > 1000) {
    parts.push(`about ${duration(((total - processed) * milliseconds) / (processed - cache) / 1000)} left`);
  }
  return { text: parts.join(" · "), done: processed / total };
}

/** @type {(message: Message, actions: Actions) => View} */
function controls(message, actions) {
  const noun = message.role === "user" ? "message" : "answer";
  const previous = iconButton("previous", `Previous version of the ${noun}`, () => actions.turnTo(message, -1));
  const next = iconButton("next", `Next version of the ${noun}`, () => actions.turnTo(message, 1));
  const place = element("span");
  const versions = element("span", { className: "versions" }, previous, place, next);
  const copy = copyButton(`Copy ${noun}`, () => message.content);
  const edit = iconButton("edit", `Edit ${noun}`, () => actions.edit(message));
  const retry = iconButton("retry", "Retry", () => actions.retry(message));
  edit.classList.add("edit");
  retry.hidden = message.role === "user";
  /** @param {State} state */
  const update = ({ siblings, run }) => {
    const index = siblings.indexOf(message);
    versions.hidden = siblings.length < 2;
    setText(place, `${index + 1} / ${siblings.length}`);
    previous.disabled = Boolean(run) || index === 0;
    next.disabled = Boolean(run) || index === siblings.length - 1;
    edit.disabled = retry.disabled = Boolean(run);
    copy.hidden = !message.content;
  };
  return { node: element("footer", {}, versions, copy, edit, retry), update };
}

/**
 * The heading lets a screen reader jump from turn to turn.
 * @type {(message: Message, ...parts: Node[]) => HTMLElement}
 */
function article({ role }, ...parts) {
  const heading = element("h2", { className: "unseen" }, role === "user" ? "You" : "Assistant");
  return element("article", { className: role, tabIndex: -1 }, heading, ...parts);
}

/** @type {(message: Message, actions: Actions) => View} */
function questionView(message, actions) {
  const files = (message.files ?? []).map((file) => attachmentView(file, () => actions.readFile(file.id)));
  const tray = element("ul", { className: "files", ariaLabel: "Attachments", hidden: !files.length }, ...files);
  const bubble = element("div", { className: "bubble", dir: "auto", hidden: !message.content }, message.content);
  const footer = controls(message, actions);
  return { node: article(message, tray, bubble, footer.node), update: footer.update };
}

/** @type {(message: Message) => View} */
function reasoningView(message) {
  const summary = element("summary");
  const thoughts = new MarkdownView("thoughts");
  const node = element("details", {}, summary, thoughts.node);
  const showThoughts = () => node.open && thoughts.show(message.reasoning ?? "");
  node.ontoggle = showThoughts;
  /** @param {State} state */
  const update = ({ run }) => {
    const isThinking = run?.answer === message && !message.content;
    const words = () => counted(message.reasoning?.match(/\S+/g)?.length ?? 0, "word");
    node.hidden = !message.reasoning;
    setText(summary, isThinking ? `Thinking… ${words()}` : "Reasoning");
    showThoughts();
  };
  return { node, update };
}

/** @type {(message: Message, actions: Actions) => View} */
function answerView(message, actions) {
  const bar = element("progress", { ariaLabel: "Progress before the answer" });
  const stage = element("span", { className: "hint" });
  const waiting = element("div", { className: "waiting" }, stage, bar);
  const reasoning = reasoningView(message);
  const markdown = new MarkdownView("answer");
  const error = element("p", { className: "problem", role: "alert" });
  const remark = element("span", { className: "hint" });
  const footer = controls(message, actions);
  footer.node.append(remark);
  const node = article(message, waiting, reasoning.node, markdown.node, error, footer.node);

  /** @param {State} state */
  const update = (state) => {
    const running = state.run?.answer === message;
    node.ariaBusy = String(running);
    waiting.hidden = !running || !isBlank(message);
    if (!waiting.hidden) {
      const { text, done } = stageOf(state.run?.progress ?? null, state.model);
      setText(stage, text);
      if (done === undefined) bar.removeAttribute("value");
      else bar.value = done;
    }
    reasoning.update(state);
    markdown.show(message.content);
    error.hidden = !message.error;
    setText(error, message.error ?? "");
    footer.node.hidden = running;
    footer.update(state);
    setText(remark, [REMARKS.get(message.ending), message.model, message.statistics].filter(Boolean).join(" · "));
  };
  return { node, update };
}

/** @type {(message: Message, actions: Actions) => View} */
export const messageView = (message, actions) =>
  (message.role === "user" ? questionView : answerView)(message, actions);
