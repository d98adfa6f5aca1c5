// The messages of the open conversation.

import { byId, copyButton, element, quietButton, setText } from "./dom.js";
import { count, duration } from "./format.js";
import { thumbnail } from "./images.js";
import { MarkdownView } from "./markdown.js";

const REMARKS = new Map([
  [undefined, "Unfinished"],
  ["stopped", "Stopped"],
  ["length", "Cut off: the context is full"],
]);
const FOLLOW_WITHIN_PIXELS = 40;

function describe({ total, cache, processed, time_ms: milliseconds }) {
  if (processed >= total) return "Starting the answer";
  const parts = [`Reading the prompt: ${count(processed)} of ${count(total)} tokens`];
  if (cache > 0) parts.push(`${count(cache)} reused`);
  if (processed > cache && milliseconds > 1000) {
    parts.push(`about ${duration(((total - processed) * milliseconds) / (processed - cache) / 1000)} left`);
  }
  return parts.join(" · ");
}

function questionView(message, actions) {
  const edit = quietButton("Edit", actions.edit);
  const bubble = element("div", { className: "bubble", dir: "auto", hidden: !message.content }, message.content);
  const node = element("article", { className: "user", ariaLabel: "You" }, bubble, element("footer", {}, edit));
  if (message.images) node.prepend(element("div", { className: "images" }, ...message.images.map(thumbnail)));
  return { node, update: ({ isLast, run }) => (edit.hidden = !isLast || Boolean(run)) };
}

function answerView(message, actions) {
  const bar = element("progress", { ariaLabel: "Prompt" });
  const stage = element("span", { className: "hint" });
  const waiting = element("div", { className: "waiting" }, stage, bar);
  const summary = element("summary");
  const thoughts = element("div", { className: "thoughts", dir: "auto" });
  const reasoning = element("details", {}, summary, thoughts);
  const markdown = new MarkdownView();
  const error = element("p", { className: "problem", role: "alert" });
  const copy = copyButton(() => message.content);
  const retry = quietButton("Retry", actions.retry);
  const remark = element("span", { className: "hint" });
  const footer = element("footer", {}, copy, retry, remark);
  const parts = [waiting, reasoning, markdown.node, error, footer];
  const node = element("article", { className: "assistant", ariaLabel: "Assistant" }, ...parts);

  const update = ({ isLast, run }) => {
    const running = run?.answer === message;
    const progress = running ? run.progress : null;
    node.ariaBusy = String(running);
    waiting.hidden = !running || Boolean(message.content || message.reasoning);
    setText(stage, progress ? describe(progress) : "Waiting for the model");
    if (progress) Object.assign(bar, { max: progress.total, value: progress.processed });
    reasoning.hidden = !message.reasoning;
    const words = message.reasoning?.match(/\S+/g)?.length ?? 0;
    setText(summary, running && !message.content ? `Thinking… ${count(words)} words` : "Reasoning");
    setText(thoughts, message.reasoning ?? "");
    markdown.show(message.content);
    error.hidden = !message.error;
    setText(error, message.error ?? "");
    footer.hidden = running;
    copy.hidden = !message.content;
    retry.hidden = !isLast || Boolean(run);
    setText(remark, [REMARKS.get(message.ending), message.statistics].filter(Boolean).join(" · "));
  };
  return { node, update };
}

const isAtEnd = ({ scrollHeight, scrollTop, clientHeight }) =>
  scrollHeight - scrollTop - clientHeight < FOLLOW_WITHIN_PIXELS;

// A phone's keyboard or a growing message box would otherwise push the end out of sight.
function keepEndThroughResizing(scroller) {
  let follows = true;
  let top = 0;
  scroller.onscroll = () => {
    follows = isAtEnd(scroller) || (follows && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  };
  new ResizeObserver(() => {
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  }).observe(scroller);
}

export class Transcript {
  #views = new WeakMap();
  #actions;

  constructor(actions) {
    this.#actions = actions;
    keepEndThroughResizing(byId("scroller"));
  }

  // Keeps the end in sight, unless the reader has scrolled away from it.
  show(messages, run, jumpToEnd) {
    const scroller = byId("scroller");
    const atEnd = isAtEnd(scroller);
    const list = byId("messages");
    messages.forEach((message, index) => {
      const makeView = message.role === "user" ? questionView : answerView;
      if (!this.#views.has(message)) this.#views.set(message, makeView(message, this.#actions));
      const view = this.#views.get(message);
      view.update({ isLast: index >= messages.length - 2, run });
      if (list.children[index] !== view.node) list.insertBefore(view.node, list.children[index] ?? null);
    });
    while (list.children.length > messages.length) list.lastChild.remove();
    byId("welcome").hidden = messages.length > 0;
    if (atEnd || jumpToEnd) scroller.scrollTop = scroller.scrollHeight;
  }
}
