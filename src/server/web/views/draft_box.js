// A text box with its attachments, for a new message or for an edit. Files are picked, pasted or dropped.

import { readAttachment } from "../chats/files.js";
import { announce, element, hasTouchScreen, iconButton, setText } from "../dom.js";
import { attachmentView } from "./attachment.js";

/**
 * @typedef {import("../chats/chat.js").Draft} Draft
 * @typedef {import("../chats/chat.js").LoadedFile} LoadedFile
 */

export class DraftBox {
  /** @type {HTMLTextAreaElement} */
  text = element("textarea", { rows: 1, dir: "auto" });
  #tray = element("ul", { className: "files", ariaLabel: "Files to send", hidden: true });
  #problem = element("p", { className: "problem", role: "alert", hidden: true });
  #chooser = element("input", { type: "file", multiple: true, hidden: true });
  attachButton = iconButton("attach", "Attach files", () => this.#chooser.click());
  node = element("div", { className: "draft" }, this.#problem, this.#tray, this.text, this.#chooser);
  /** @type {LoadedFile[]} */
  #files = [];
  #canSee;
  // Resolves when the files handed over so far are in the draft, to whether all of them could be read.
  reading = Promise.resolve(true);

  /**
   * @param {string} label
   * @param {() => boolean} canSee
   * @param {() => void} onSubmit
   */
  constructor(label, canSee, onSubmit) {
    this.#canSee = canSee;
    this.text.ariaLabel = this.text.placeholder = label;
    this.text.oninput = () => this.fit();
    this.text.onkeydown = (event) => {
      // While an input method composes, Enter belongs to it. Safari tells only by this key code.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
      // A phone's keyboard has no other way to start a line.
      if (hasTouchScreen() && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      onSubmit();
    };
    this.text.onpaste = (event) => {
      // Office programs copy text together with a picture of it.
      if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/rtf")) return;
      event.preventDefault();
      this.addFiles(event.clipboardData.files);
    };
    this.#chooser.onchange = () => {
      this.addFiles(this.#chooser.files);
      this.#chooser.value = "";
    };
  }

  /** @returns {Draft} */
  get draft() {
    return { content: this.text.value, files: this.#files };
  }

  set draft({ content, files }) {
    this.text.value = content;
    this.#showFiles(files);
    this.complain("");
    this.fit();
  }

  get isEmpty() {
    return !this.text.value.trim() && !this.#files.length;
  }

  fit() {
    this.text.style.height = "auto";
    this.text.style.height = `${this.text.scrollHeight}px`;
  }

  /** @param {string} text */
  complain(text) {
    setText(this.#problem, text);
    this.#problem.hidden = !text;
  }

  /**
   * One batch after another, so that they keep their order.
   * @param {FileList} list
   */
  addFiles(list) {
    const files = [...list];
    const reading = this.reading.then(async () => {
      const problems = [];
      for (const file of files) {
        try {
          const loaded = await readAttachment(file, this.#canSee());
          this.#showFiles([...this.#files, loaded]);
          announce(`Attached ${file.name}`);
        } catch (error) {
          problems.push(error.message);
        }
      }
      this.complain(problems.join(" "));
      // From here on the user has seen the complaint, and may send without the file.
      if (this.reading === reading) this.reading = Promise.resolve(true);
      return problems.length === 0;
    });
    this.reading = reading;
  }

  /** @param {LoadedFile[]} files */
  #showFiles(files) {
    this.#files = files;
    const items = files.map((file) => {
      const item = attachmentView(file, async () => file.data);
      const remove = () => {
        this.#showFiles(files.filter((other) => other !== file));
        this.complain("");
        this.text.focus();
      };
      item.append(iconButton("close", `Remove ${file.name}`, remove));
      return item;
    });
    this.#tray.replaceChildren(...items);
    this.#tray.hidden = files.length === 0;
  }
}

/**
 * Lets files be dropped anywhere on the page.
 * @param {() => DraftBox} target
 */
export function acceptDrops(target) {
  const mark = (/** @type {boolean} */ isOver) => document.body.classList.toggle("dropping", isOver);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    mark(true);
  });
  addEventListener("dragleave", () => mark(false));
  addEventListener("drop", (event) => {
    mark(false);
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    target().addFiles(event.dataTransfer.files);
  });
}
