// The list of saved conversations.

import { byId, download, element, quietButton } from "./dom.js";
import { serialize } from "./store.js";

function tool(symbol, label, onclick) {
  return Object.assign(quietButton(symbol, onclick), { className: "quiet tool", title: label, ariaLabel: label });
}

/** @param {import("./store.js").Store} store */
export function showHistory(store, current, { open, remove }) {
  const row = (id, title, onclick, getText) => {
    const name = Object.assign(quietButton(title, onclick), { className: "quiet title", title });
    const save = tool("↓", `Download ${title}`, () => download(`sluice-chat-${id}.json`, getText()));
    const drop = tool("✕", `Delete ${title}`, () => confirm(`Delete “${title}”?`) && remove(id));
    [name, save, drop].forEach((button, index) => (button.id = `chat-${id}-${index}`));
    return element("li", {}, name, save, drop);
  };
  const readable = store.conversations.map((chat) => {
    const item = row(chat.id, chat.title, () => open(chat), () => serialize(chat));
    item.classList.toggle("current", chat === current);
    item.classList.toggle("troubled", store.unsaved.has(chat));
    if (chat === current) item.firstChild.ariaCurrent = "true";
    return item;
  });
  const unreadable = store.unreadable.map(({ id, problem, text }) => {
    const explain = () => alert(`${problem}. This page cannot show it and leaves it as it is. You can download it.`);
    return Object.assign(row(id, problem, explain, () => text), { className: "troubled" });
  });

  const list = byId("conversations");
  const rows = [...readable, ...unreadable];
  const look = (items) => JSON.stringify(items.map((item) => [item.firstChild.id, item.className, item.textContent]));
  if (look(rows) === look([...list.children])) return;
  const focused = list.contains(document.activeElement) ? document.activeElement?.id : undefined;
  list.replaceChildren(...rows);
  if (focused) (byId(focused) ?? byId("new-chat")).focus();
}
