// Line drawings on a grid of 20 by 20.

/** @type {Record<string, string>} */
const PATHS = {
  attach: "M10 4v12M4 10h12",
  chats: "M3 4h14v12H3zM8 4v12",
  close: "M5 5l10 10M15 5L5 15",
  copy: "M7 7h9v10H7zM4 13V3h9",
  document: "M5 2.5h6l4 4v11H5zM11 2.5v4h4M8 11h4M8 14h4",
  down: "M10 4v12M5 11l5 5 5-5",
  edit: "M3.5 16.5l1-4 9-9 3 3-9 9zM11.5 5.5l3 3",
  engine: "M2 10h4l2.5-6 3 12 2.5-6h4",
  more: "M4 10h1M9.5 10h1M15 10h1",
  next: "M8 5l5 5-5 5",
  previous: "M12 5l-5 5 5 5",
  retry: "M16 10a6 6 0 1 1-2-4.5l2 2M16 3.5v4h-4",
  send: "M10 16V4M5 9l5-5 5 5",
  settings: "M3 6h14M3 14h14M7 3.5v5M13 11.5v5",
  stop: "M6 6h8v8H6z",
};

/** @param {string} name */
export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 20 20");
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
