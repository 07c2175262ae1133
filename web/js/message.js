// How one message looks.

import { preview, urlOf } from "./attachments.js";
import { Composer } from "./composer.js";
import { copyButton, icon, iconButton } from "./controls.js";
import { versions } from "./conversation.js";
import { h, setChildren } from "./dom.js";
import { count, duration, number } from "./format.js";
import { MarkdownView } from "./markdown/view.js";
import { speechModel } from "./models.js";

const ENDINGS = {
  undefined: "Stopped",
  length: "Cut off at the limit",
  stalled: "The model stalled, so some of the text may be missing",
};

function describe({ model, timings, finish, error }) {
  return [
    !error && ENDINGS[finish],
    model.split("/").findLast(Boolean),
    timings && count(timings.predicted_n, "token"),
    timings?.predicted_per_second > 0 && `${number(timings.predicted_per_second)} tokens/s`,
    timings?.cache_n > 0 && `${number(timings.cache_n)} cached`,
  ]
    .filter(Boolean)
    .join(" · ");
}

/** `actions` has `edit`, `regenerate`, `readAloud` and `choose`, which each take a message, and `leaveEditor`. */
class MessageView {
  footer = h("div", { class: "actions" });
  #footerState = "";

  constructor(conversation, message, actions) {
    Object.assign(this, { conversation, message, actions });
  }

  /** Rebuilds the footer only if `state` has changed, so that it keeps the focus. */
  showFooter(state, makeButtons) {
    const all = versions(this.conversation, this.message);
    const footerState = JSON.stringify([state, all.length]);
    if (footerState === this.#footerState) return;
    this.#footerState = footerState;
    const place = all.indexOf(this.message);
    const step = (name, label, version) =>
      iconButton(name, label, () => this.actions.choose(version), { disabled: state.busy || !version });
    const switcher = [
      step("previous", "Previous version", all[place - 1]),
      `${place + 1}/${all.length}`,
      step("next", "Next version", all[place + 1]),
    ];
    setChildren(this.footer, all.length > 1 && h("span", { class: "versions" }, switcher), makeButtons());
  }
}

export class UserView extends MessageView {
  element = h("article", { class: "user", "aria-label": "You" });

  constructor(...parts) {
    super(...parts);
    this.#showText();
  }

  update({ busy }) {
    this.showFooter({ busy }, () => [
      copyButton("Copy message", () => this.message.text),
      iconButton("edit", "Edit", () => this.edit(), { disabled: busy }),
    ]);
  }

  edit() {
    const onCancel = () => {
      this.#showText();
      this.actions.leaveEditor();
    };
    const editor = new Composer({ onCancel, onSend: (draft) => this.actions.edit(this.message, draft) });
    setChildren(this.element, editor.element);
    editor.draft = this.message;
    editor.focus();
  }

  #showText() {
    const { text, attachments } = this.message;
    const media = attachments.length > 0 && h("div", { class: "tray" }, attachments.map(preview));
    setChildren(
      this.element,
      media,
      text !== "" && h("div", { class: "bubble", dir: "auto" }, text),
      this.footer,
    );
  }
}

export class ReplyView extends MessageView {
  #thoughts = new MarkdownView();
  #answer = new MarkdownView();
  #summary = h("summary");
  #reasoning = h(
    "details",
    { class: "reasoning", ontoggle: () => this.showText() },
    this.#summary,
    this.#thoughts.element,
  );
  #sound = h("div", { class: "sound" });
  #error = h("p", { class: "problem", role: "alert" });
  #shownSound;
  #writing = false;
  element = h(
    "article",
    { class: "reply", "aria-label": "Reply" },
    this.#reasoning,
    this.#answer.element,
    this.#sound,
    this.#error,
    this.footer,
  );

  /** `busy` holds for the whole conversation, and `writing` for the message that it waits for. */
  update({ busy, writing }) {
    const { message, actions } = this;
    this.#writing = writing;
    this.element.ariaBusy = String(writing);
    this.showText();
    this.#showSound();
    this.#error.hidden = !message.error;
    this.#error.textContent = message.error ?? "";
    const canSpeak = message.text !== "" && speechModel() !== undefined;
    this.showFooter({ busy, writing, canSpeak }, () => [
      message.text !== "" && copyButton("Copy reply", () => message.text),
      iconButton("regenerate", "Regenerate", () => actions.regenerate(message), { disabled: busy }),
      canSpeak &&
        iconButton("speak", "Read aloud", () => actions.readAloud(message, this.#answer.element.innerText), {
          disabled: busy,
        }),
      h("span", { class: "figures" }, describe(message)),
    ]);
  }

  showText() {
    const { text, reasoning, reasoningSeconds } = this.message;
    this.#answer.show(text);
    this.#reasoning.hidden = !reasoning;
    if (!reasoning) return;
    const summary = this.#writing && text === "" ? "Thinking…" : `Thought for ${duration(reasoningSeconds)}`;
    if (this.#summary.textContent !== summary) this.#summary.textContent = summary;
    if (this.#reasoning.open) this.#thoughts.show(reasoning);
  }

  #showSound() {
    const { sound } = this.message;
    if (sound === this.#shownSound) return;
    this.#shownSound = sound;
    const save =
      sound &&
      h(
        "a",
        {
          class: "icon",
          href: urlOf(sound),
          download: "speech.wav",
          title: "Download",
          "aria-label": "Download",
        },
        icon("download"),
      );
    setChildren(this.#sound, sound && preview({ kind: "audio", name: "Speech", blob: sound }), save);
  }
}
