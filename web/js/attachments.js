// Images and sounds, as they are shown and as they are sent. An attachment is { kind, name, blob, transcript }.

import { h } from "./dom.js";

const urls = new WeakMap();

export function urlOf(blob) {
  if (!urls.has(blob)) urls.set(blob, URL.createObjectURL(blob));
  return urls.get(blob);
}

/** Copies the bytes, since the file may change or go before a later turn sends them again. */
export async function readAttachment(file) {
  const kind = file.type.endsWith("/ogg") ? "audio" : file.type.split("/")[0];
  // An SVG is a document, which could run scripts if it were opened from the page's own address.
  if (!["image", "audio"].includes(kind) || file.type.includes("svg")) {
    throw new Error("only images (JPEG, PNG, WebP) and sounds (WAV, FLAC, Ogg, MP3) can be attached");
  }
  return { kind, name: file.name, blob: new Blob([await file.arrayBuffer()], { type: file.type }) };
}

export function preview({ kind, name, blob }) {
  if (kind === "image") return h("img", { src: urlOf(blob), alt: name, title: name });
  return h("audio", { src: urlOf(blob), controls: true, "aria-label": name, title: name });
}

export function dataUrl({ blob }) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

export async function contentPart(attachment) {
  const type = `${attachment.kind}_url`;
  return { type, [type]: { url: await dataUrl(attachment) } };
}
