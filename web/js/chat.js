// The open conversation: its messages, the box below them, and what the user can do with both.

import { Composer, hasKeyboard } from "./composer.js";
import { announce, toast } from "./controls.js";
import { addMessage, branch, chooseVersion, newConversation, title } from "./conversation.js";
import { byId } from "./dom.js";
import { Follower } from "./follower.js";
import { number } from "./format.js";
import { findConversation, onHistoryChange, saveConversation } from "./history.js";
import { ReplyView, UserView } from "./message.js";
import { currentModel, onModelChange, speechModel } from "./models.js";
import { readAloud, replies, replyUnderWay, startReply, stopReply } from "./replies.js";

const list = byId("messages");
const follower = new Follower(byId("scroller"), list, byId("to-end"));
const composer = new Composer({ onSend: send, onStop: stop, onEditLast: editLast });
/** What was typed and not sent, by the conversation's id; "" stands for a new one. */
const drafts = new Map();
const views = [];

let conversation = newConversation();
let framePending = false;

const draftKey = () => (conversation.last === null ? "" : conversation.id);

const actions = {
  edit: (message, draft) => ask(message.parent, draft),
  regenerate: (message) => ask(message.parent),
  leaveEditor: focusComposer,
  choose(message) {
    chooseVersion(conversation, message);
    saveConversation(conversation);
    follower.release();
    const pressed = document.activeElement.title;
    render();
    const arrows = [
      ...views.find((view) => view.message === message).footer.querySelectorAll(".versions :enabled"),
    ];
    (arrows.find((arrow) => arrow.title === pressed) ?? arrows[0]).focus();
  },
  readAloud(message, text) {
    readAloud(conversation, message, text, speechModel(), (error) => toast(error.message));
    render();
  },
};

/** Asks for a reply to the message `parent`, or to a `draft` that follows it. */
function ask(parent, draft) {
  if (!currentModel()) return toast("The server has not yet said which models it has.");
  if (replyUnderWay(conversation)) return toast("Stop the reply first, or wait for its end.");
  const question = draft ? addMessage(conversation, parent, { role: "user", ...draft }).id : parent;
  startReply(conversation, question, currentModel());
  render();
  follower.follow();
  if (hasKeyboard()) focusComposer();
}

function send(draft) {
  drafts.delete(draftKey());
  composer.draft = {};
  ask(conversation.last, draft);
  location.replace(`#chat/${conversation.id}`);
}

export function stop() {
  stopReply(conversation);
}

export function focusComposer() {
  composer.focus();
}

function editLast() {
  if (!replyUnderWay(conversation)) views.findLast((view) => view instanceof UserView)?.edit();
}

/** Opens the conversation with this id, or else a new one. */
export function showChat(id) {
  const found = findConversation(id);
  if (found !== conversation) {
    drafts.set(draftKey(), composer.draft);
    conversation = found ?? newConversation();
    composer.draft = drafts.get(draftKey()) ?? {};
  }
  render();
  follower.follow();
  if (hasKeyboard()) focusComposer();
}

function render() {
  const messages = branch(conversation, conversation.last);
  const writing = replyUnderWay(conversation);
  const stale = views.findIndex((view, index) => view.message !== messages[index]);
  for (const view of views.splice(stale < 0 ? views.length : stale)) view.element.remove();
  for (const message of messages.slice(views.length)) {
    views.push(new (message.role === "user" ? UserView : ReplyView)(conversation, message, actions));
    list.append(views.at(-1).element);
  }
  for (const view of views) view.update({ busy: writing !== undefined, writing: view.message === writing });
  composer.busy = writing !== undefined;
  showWelcome(messages.length === 0 && currentModel());
  if (!byId("chat").hidden)
    document.title = messages.length > 0 ? `${title(conversation)} · Treadle` : "Treadle";
}

function showWelcome(model) {
  const welcome = byId("welcome");
  welcome.hidden = !model;
  if (!model) return;
  const speaks = model.output === "audio";
  const inputs = new Intl.ListFormat("en").format(
    model.inputs.map((kind) => (kind === "image" ? "images" : kind)),
  );
  welcome.querySelector("h1").textContent = speaks ? "What should it say?" : "What is on your mind?";
  welcome.querySelector("p").textContent = speaks
    ? "Choose a voice in the settings, or attach a recording of one."
    : `This model reads ${inputs}, up to ${number(model.context)} tokens.`;
}

// However fast tokens come, the page is drawn once a frame.
replies.addEventListener("progress", () => {
  if (framePending) return;
  framePending = true;
  requestAnimationFrame(() => {
    framePending = false;
    views.find((view) => view.message === replyUnderWay(conversation))?.showText();
  });
});
replies.addEventListener("end", ({ detail: message }) => {
  render();
  if (message.finish && views.at(-1)?.message === message) announce("The reply is complete.");
});

onModelChange(() => {
  composer.adaptToModel();
  render();
});
onHistoryChange((id, elsewhere) => {
  if (id !== conversation.id) return;
  if (!findConversation(id)) {
    if (location.hash === `#chat/${id}`) location.replace("#");
  } else if (elsewhere && !replyUnderWay(conversation)) {
    conversation = findConversation(id);
    render();
  }
});

list.addEventListener("click", ({ target }) => target.closest("summary") && follower.release());
byId("chat").querySelector("footer").append(composer.element);
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length === 0) return;
  event.preventDefault();
  composer.attach([...event.dataTransfer.files]);
});
