// Turns the files that a user hands over into attachments. The server reads them; this only tells their kinds apart.

import { bytes } from "../format.js";
import { randomId } from "./chat.js";
import { check } from "./records.js";

const IMAGE_TYPE = /^image\/(?:jpeg|png|webp|gif|bmp|x-ms-bmp|tiff|avif|heic|heif)$/;
// Some systems know no type for these.
const IMAGE_ENDING = /\.(avif|heic|heif)$/i;
const MAX_FILE_BYTES = 100 * 2 ** 20;
const SNIFFED_BYTES = 4096;

/**
 * A text file's own type is of no use: browsers take TypeScript for video, and know nothing of most source code.
 * @type {(file: File, start: Uint8Array) => Promise<string | undefined>}
 */
async function typeOf(file, start) {
  if (IMAGE_TYPE.test(file.type)) return file.type;
  const ending = IMAGE_ENDING.exec(file.name);
  if (ending) return `image/${ending[1].toLowerCase()}`;
  const head = String.fromCharCode(...start.subarray(0, 5));
  if (head === "%PDF-" || file.type === "application/pdf") return "application/pdf";
  const isUtf16 = /^(?:\xff\xfe|\xfe\xff)/.test(head);
  if (isUtf16 || !start.includes(0)) return "text/plain";
  // The server goes by the content, so any image type will do.
  return createImageBitmap(file).then(() => "image/png", () => undefined);
}

/** @type {(blob: Blob) => Promise<string>} */
function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/** @type {(file: File, mayBeImage: boolean) => Promise<import("./chat.js").LoadedFile>} */
export async function readAttachment(file, mayBeImage) {
  const { name, size } = file;
  /** @returns {never} */
  const unreadable = () => {
    throw new Error(`${name} cannot be read.`);
  };
  check(size <= MAX_FILE_BYTES, `${name} is larger than ${bytes(MAX_FILE_BYTES)}.`);
  const start = new Uint8Array(await file.slice(0, SNIFFED_BYTES).arrayBuffer().catch(unreadable));
  check(size > 0, `${name} is empty.`);
  const type = await typeOf(file, start);
  check(Boolean(type), `${name} is not a PDF, a text file, or an image of a kind that Sluice reads.`);
  const kind = type?.startsWith("image/") ? "image" : "document";
  check(kind !== "image" || mayBeImage, `${name} is an image, and this model reads no images.`);
  return { id: randomId(), name, kind, size, data: await dataUrl(new Blob([file], { type })).catch(unreadable) };
}

/** @param {string} url */
export function bytesOfDataUrl(url) {
  const binary = atob(url.slice(url.indexOf(",") + 1));
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}
