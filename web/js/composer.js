// The box in which a message is written or edited.

import { preview, readAttachment } from "./attachments.js";
import { icon, iconButton, toast } from "./controls.js";
import { h, setChildren } from "./dom.js";
import { currentModel } from "./models.js";

export const hasKeyboard = () => matchMedia("(hover: hover)").matches;

const speaks = () => currentModel()?.output === "audio";
/** To a speech model, a sound is a voice to imitate. */
const attachable = () =>
  speaks() ? ["audio"] : (currentModel()?.inputs ?? []).filter((kind) => kind !== "text");

export class Composer {
  #attachments = [];
  #busy = false;
  #handlers;
  #tray = h("div", { class: "tray" });
  #text = h("textarea", {
    rows: 1,
    dir: "auto",
    oninput: () => this.#refresh(),
    onkeydown: (event) => this.#onKey(event),
  });
  #picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => this.#onPick() });
  #attach = iconButton("attach", "Attach", () => this.#picker.click());
  #submit = h("button", { class: "icon primary" });

  /** `onSend` gets { text, attachments }. With `onCancel` this edits a message; else it takes `onStop` and `onEditLast`. */
  constructor(handlers) {
    this.#handlers = handlers;
    const { onCancel } = handlers;
    const cancel = onCancel && h("button", { type: "button", onclick: onCancel }, "Cancel");
    this.#text.ariaLabel = onCancel ? "Edited message" : "Message";
    this.element = h(
      "form",
      {
        class: "composer",
        onsubmit: (event) => this.#onSubmit(event),
        onpaste: (event) => this.#onPaste(event),
      },
      this.#tray,
      h("div", { class: "line" }, this.#picker, this.#attach, this.#text, cancel, this.#submit),
    );
  }

  get draft() {
    return { text: this.#text.value, attachments: this.#attachments };
  }

  set draft({ text = "", attachments = [] }) {
    this.#text.value = text;
    this.#showAttachments(attachments.map((attachment) => ({ ...attachment })));
  }

  /** While a reply is being written, the button stops it. */
  set busy(busy) {
    this.#busy = busy;
    this.#refresh();
  }

  focus() {
    this.#text.focus();
  }

  async attach(files) {
    for (const file of files) {
      try {
        const attachment = await readAttachment(file);
        if (!attachable().includes(attachment.kind))
          throw new Error(`this model takes no ${attachment.kind} files`);
        this.#showAttachments([...this.#attachments, attachment]);
      } catch (error) {
        toast(`${file.name} was not attached: ${error.message}.`);
      }
    }
  }

  /** A speech model wants a transcript for each sound that is already attached. */
  adaptToModel() {
    this.#showAttachments(this.#attachments);
  }

  #refresh() {
    const label = this.#busy ? "Stop" : "Send";
    if (this.#submit.title !== label) setChildren(this.#submit, icon(label.toLowerCase()));
    this.#submit.title = this.#submit.ariaLabel = label;
    this.#submit.disabled = !this.#busy && !this.#isSendable();
    this.#text.placeholder = speaks() ? "Text to speak" : "Message";
    this.#attach.hidden = attachable().length === 0;
    this.#picker.accept = attachable().map((kind) =>
      kind === "image" ? "image/jpeg,image/png,image/webp" : "audio/*",
    );
    this.#text.style.height = "";
    if (this.#text.value) this.#text.style.height = `${this.#text.scrollHeight}px`;
  }

  #isSendable() {
    return currentModel() && (this.#text.value.trim() !== "" || (this.#attachments.length > 0 && !speaks()));
  }

  #showAttachments(attachments) {
    this.#attachments = attachments;
    setChildren(
      this.#tray,
      attachments.map((attachment) => this.#chip(attachment)),
    );
    this.#refresh();
  }

  #chip(attachment) {
    const remove = () => {
      this.#showAttachments(this.#attachments.filter((other) => other !== attachment));
      this.focus();
    };
    const transcript =
      speaks() &&
      h("input", {
        required: true,
        placeholder: "What is said in it",
        "aria-label": `What is said in ${attachment.name}`,
        value: attachment.transcript,
        oninput: ({ target }) => (attachment.transcript = target.value),
      });
    return h(
      "div",
      { class: "chip" },
      preview(attachment),
      transcript,
      iconButton("close", `Remove ${attachment.name}`, remove),
    );
  }

  #onSubmit(event) {
    event.preventDefault();
    if (this.#busy) this.#handlers.onStop();
    else if (this.#isSendable()) this.#handlers.onSend(this.draft);
  }

  #onKey(event) {
    // Safari reports the Enter that ends a composition only by this code.
    if (event.isComposing || event.keyCode === 229) return;
    const { onCancel, onEditLast } = this.#handlers;
    if (event.key === "Enter" && !event.shiftKey && (hasKeyboard() || event.ctrlKey || event.metaKey)) {
      if (!this.#busy) this.element.requestSubmit();
    } else if (event.key === "ArrowUp" && this.#text.value === "" && onEditLast) {
      onEditLast();
    } else if (event.key === "Escape" && onCancel) {
      onCancel();
    } else {
      return;
    }
    event.preventDefault();
  }

  #onPick() {
    this.attach([...this.#picker.files]);
    this.#picker.value = "";
    this.focus();
  }

  #onPaste(event) {
    const { files, types } = event.clipboardData;
    // Office programs put a picture of the selection beside its text.
    if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    this.attach([...files]);
  }
}
