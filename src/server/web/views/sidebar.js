// The list of saved chats, and its search.

import { search } from "../chats/search.js";
import { byId, element, iconButton, setText } from "../dom.js";
import { counted } from "../format.js";

/**
 * @typedef {import("../chats/chat.js").Chat} Chat
 * @typedef {import("../chats/store.js").Unreadable} Unreadable
 *
 * @typedef {object} Actions
 * @property {(chat: Chat, found?: import("../chats/chat.js").Message) => void} open
 * @property {(entry: Chat | Unreadable) => void} manage
 */

const DAY_MS = 24 * 60 * 60 * 1000;
const MONTH = new Intl.DateTimeFormat("en", { month: "long", year: "numeric" });

/** @param {number} time */
function periodOf(time) {
  const daysAgo = Math.ceil((new Date().setHours(0, 0, 0, 0) - time) / DAY_MS);
  return daysAgo <= 0 ? "Today" : daysAgo === 1 ? "Yesterday" : daysAgo <= 7 ? "Last 7 days" : MONTH.format(time);
}

export class Sidebar {
  #store;
  #actions;
  #shown = "";

  /**
   * @param {import("../chats/store.js").Store} store
   * @param {Actions} actions
   */
  constructor(store, actions) {
    this.#store = store;
    this.#actions = actions;
  }

  /** @param {Chat} current */
  show(current) {
    const { chats, unreadable, unsaved } = this.#store;
    const query = byId("search").value.trim();
    const entries = chats.map((chat) => [chat.id, chat.title, chat.updated, chat.messages.length, unsaved.has(chat)]);
    const look = JSON.stringify([query, current.id, new Date().getDate(), entries, unreadable.map(({ id }) => id)]);
    if (look === this.#shown) return;
    this.#shown = look;

    const hits = search(chats, query);
    /** @type {Map<string, HTMLElement[]>} */
    const groups = new Map();
    for (const hit of hits) {
      const period = periodOf(hit.chat.updated);
      if (!groups.has(period)) groups.set(period, []);
      groups.get(period)?.push(this.#chatRow(hit, hit.chat === current));
    }
    if (unreadable.length && !query) groups.set("Unreadable", unreadable.map((entry) => this.#unreadableRow(entry)));
    setText(byId("found"), query ? `${counted(hits.length, "chat")} found` : "");

    const list = byId("conversations");
    const focused = list.contains(document.activeElement) ? document.activeElement?.id : undefined;
    const sections = [...groups].flatMap(([name, rows]) => [element("h2", {}, name), element("ul", {}, ...rows)]);
    list.replaceChildren(...sections);
    if (focused) (byId(focused) ?? byId("new-chat")).focus();
  }

  /** @type {(entry: Chat | Unreadable, title: string, onclick: () => void) => [HTMLElement, HTMLElement]} */
  #row(entry, title, onclick) {
    const name = element("span", { className: "title", dir: "auto" }, title);
    const open = element("button", { type: "button", className: "quiet open", title, onclick }, name);
    const more = iconButton("more", `Options for ${title}`, () => this.#actions.manage(entry));
    [open.id, more.id] = [`open-${entry.id}`, `options-${entry.id}`];
    return [element("li", {}, open, more), open];
  }

  /** @type {(hit: import("../chats/search.js").Hit, isCurrent: boolean) => HTMLElement} */
  #chatRow({ chat, message, excerpt }, isCurrent) {
    const [row, open] = this.#row(chat, chat.title || "Untitled", () => this.#actions.open(chat, message));
    if (excerpt) {
      const [before, match, after] = excerpt;
      open.append(element("span", { className: "hint excerpt" }, before, element("mark", {}, match), after));
    }
    if (this.#store.unsaved.has(chat)) {
      row.classList.add("troubled");
      open.append(element("span", { className: "hint" }, "Not saved"));
    }
    row.classList.toggle("current", isCurrent);
    if (isCurrent) open.ariaCurrent = "true";
    return row;
  }

  /** @param {Unreadable} entry */
  #unreadableRow(entry) {
    const [row] = this.#row(entry, entry.problem, () => this.#actions.manage(entry));
    return Object.assign(row, { className: "troubled" });
  }
}
