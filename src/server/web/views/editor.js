// Stands in for a message while it is edited.

import { element, quietButton } from "../dom.js";
import { DraftBox } from "./draft_box.js";

export class Editor {
  /**
   * @param {import("../chats/chat.js").Message} message
   * @param {import("../chats/chat.js").LoadedFile[]} files
   * @param {{canSee: () => boolean, submit: () => void, cancel: () => void}} actions
   */
  constructor(message, files, { canSee, submit, cancel }) {
    const isQuestion = message.role === "user";
    this.message = message;
    this.box = new DraftBox(isQuestion ? "Edited message" : "Edited answer", canSee, submit);
    this.box.draft = { content: message.content, files };
    this.box.attachButton.hidden = !isQuestion;
    if (!isQuestion) this.box.text.onpaste = null;
    const hint = element("span", { className: "hint" }, "The earlier version is kept.");
    const accept = Object.assign(quietButton(isQuestion ? "Send edit" : "Save edit", submit), { className: "primary" });
    const parts = [this.box.attachButton, hint, quietButton("Cancel", cancel), accept];
    const controls = element("div", { className: "controls" }, ...parts);
    this.node = element("div", { className: "editor box" }, this.box.node, controls);
  }

  focus() {
    this.box.fit();
    this.box.text.focus();
  }
}
