// An attachment as it is shown: a picture, or a card that downloads the file.

import { bytesOfDataUrl } from "../chats/files.js";
import { download, element, setText } from "../dom.js";
import { bytes } from "../format.js";
import { icon } from "../icons.js";

/** @type {(file: import("../chats/chat.js").Attachment, getData: () => Promise<string>) => HTMLElement} */
export function attachmentView({ name, kind, size }, getData) {
  const detail = element("span", { className: "hint" }, bytes(size));
  const label = element("span", {}, element("bdi", {}, name), detail);
  const card = element("button", { type: "button", className: "file", title: `Download ${name}` });
  card.append(icon("document"), label);
  const load = async () => {
    const data = await getData().catch(() => "");
    if (!data) setText(detail, "Not saved");
    return data;
  };
  card.onclick = async () => {
    const data = await load();
    if (data) download(name, bytesOfDataUrl(data));
  };
  const item = element("li", {}, card);
  if (kind !== "image") return item;

  load().then((data) => {
    if (!data.startsWith("data:image/")) return;
    const image = element("img", { src: data, alt: name });
    image.onload = () => card.replaceWith(image);
    // Most browsers cannot show TIFF and HEIC, which the server reads all the same.
    image.onerror = () => setText(detail, "Image without a preview");
  });
  return item;
}
