// The settings form, which is also where their values live. Its fields are named as the API names them.

import { byId, h, setChildren } from "./dom.js";

const dialog = byId("settings");
const form = dialog.querySelector("form");
const fields = form.elements;

const SAMPLING = {
  text: [
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "min_p",
    "repetition_penalty",
    "max_tokens",
    "reasoning_effort",
  ],
  audio: ["temperature", "top_p", "top_k", "seed", "max_new_tokens"],
};

/** A browser that blocks site data throws at the mere mention of its storage. */
function openStorage(name) {
  try {
    return window[name];
  } catch {
    return { getItem: () => null, setItem() {}, removeItem() {} };
  }
}

const lasting = openStorage("localStorage");
const forThisTab = openStorage("sessionStorage");
const saved = JSON.parse(lasting.getItem("treadle.settings")) ?? {};
for (const field of fields) {
  if (field.name in saved) field.value = saved[field.name];
}
fields.keep_key.checked = lasting.getItem("treadle.key") !== null;
fields.key.value = lasting.getItem("treadle.key") ?? forThisTab.getItem("treadle.key") ?? "";

form.addEventListener("input", ({ target }) => {
  if (!target.validity.valid) return;
  if (target === fields.key || target === fields.keep_key) return saveKey();
  saveSetting(target.name, target.value);
  document.documentElement.dataset.theme = fields.theme.value;
});
// However the form is left, a value that cannot be sent is pointed out first.
dialog.addEventListener("cancel", (event) => form.reportValidity() || event.preventDefault());
dialog.addEventListener("pointerdown", ({ target }) => target === dialog && form.requestSubmit());

function saveKey() {
  for (const storage of [lasting, forThisTab]) storage.removeItem("treadle.key");
  (fields.keep_key.checked ? lasting : forThisTab).setItem("treadle.key", fields.key.value);
}

export function saveSetting(name, value) {
  saved[name] = value;
  lasting.setItem("treadle.settings", JSON.stringify(saved));
}

export const savedSetting = (name) => saved[name] ?? "";
export const apiKey = () => fields.key.value.trim();
export const systemPrompt = () => fields.system.value.trim();
export const voice = () => fields.voice.value || undefined;

/** The request's fields for a model whose output is "text" or "audio". Those left blank are the server's to choose. */
export function sampling(output) {
  const given = SAMPLING[output].map((name) => fields[name]).filter((field) => field.value !== "");
  return Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber ?? field.value]));
}

export function showSettingsFor(outputs) {
  for (const part of form.querySelectorAll("[data-for]")) part.hidden = !outputs.includes(part.dataset.for);
}

export function offerVoices(names) {
  const options = names.map((name) => h("option", { value: name, selected: name === saved.voice }, name));
  setChildren(fields.voice, h("option", { value: "" }, "By the seed"), options);
}

export function openSettings(fieldName) {
  if (!dialog.open) dialog.showModal();
  fields[fieldName]?.focus();
}

export function whenSettingsClose(callback) {
  dialog.addEventListener("close", callback, { once: true });
}
