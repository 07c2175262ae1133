// Gets replies from the server. Each goes on in the background, whichever conversation is shown.

import { streamEvents } from "./api.js";
import { contentPart } from "./attachments.js";
import { addMessage, branch } from "./conversation.js";
import { findConversation, onHistoryChange, saveConversation } from "./history.js";
import { sampling, systemPrompt } from "./settings.js";
import { speak } from "./speech.js";

const SAVE_INTERVAL_MS = 2000;

/** By the conversation's id: { conversation, message, controller }. */
const underWay = new Map();

/** Dispatches "progress" and "end", whose `detail` is the message. */
export const replies = new EventTarget();
const tell = (type, message) => replies.dispatchEvent(new CustomEvent(type, { detail: message }));

export const replyUnderWay = (conversation) => underWay.get(conversation.id)?.message;
export const stopReply = ({ id }) => underWay.get(id)?.controller.abort();

onHistoryChange((id) => {
  if (!findConversation(id)) stopReply({ id });
});
addEventListener("pagehide", () => underWay.forEach(({ conversation }) => saveConversation(conversation)));

async function toApiMessage({ role, text, reasoning, attachments }) {
  if (attachments.length === 0) return { role, content: text, reasoning_content: reasoning };
  const parts = await Promise.all(attachments.map(contentPart));
  return { role, content: text ? [...parts, { type: "text", text }] : parts };
}

/** The server names a bad attachment by its place in the request; a person knows it by its name. */
function nameAttachment(text, turns) {
  const offset = systemPrompt() ? 1 : 0;
  const name = (place, turn, part) => turns[turn - offset].attachments[part]?.name ?? place;
  return text.replace(/^messages\[(\d+)\]\.content\[(\d+)\]/, name);
}

async function writeText(model, turns, message, signal) {
  const messages = await Promise.all(turns.map(toApiMessage));
  if (systemPrompt()) messages.unshift({ role: "system", content: systemPrompt() });
  const body = { model: model.id, messages, stream: true, ...sampling("text") };

  let thinkingSince;
  for await (const { choices, timings } of streamEvents("v1/chat/completions", body, signal)) {
    const { delta, finish_reason } = choices[0];
    if (delta.reasoning_content) {
      thinkingSince ??= performance.now();
      message.reasoning = (message.reasoning ?? "") + delta.reasoning_content;
      message.reasoningSeconds = (performance.now() - thinkingSince) / 1000;
    }
    message.text += delta.content ?? "";
    tell("progress", message);
    if (finish_reason) return Object.assign(message, { finish: finish_reason, timings });
  }
}

async function run(conversation, message, work, onError) {
  const controller = new AbortController();
  const save = () => findConversation(conversation.id) && saveConversation(conversation);
  const saver = setInterval(save, SAVE_INTERVAL_MS);
  underWay.set(conversation.id, { conversation, message, controller });
  saveConversation(conversation);
  try {
    await work(controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) onError(error);
  }
  clearInterval(saver);
  underWay.delete(conversation.id);
  save();
  tell("end", message);
}

/** Adds a reply to the user's message `parent`. Until it has a `finish` or an `error`, it counts as stopped. */
export function startReply(conversation, parent, model) {
  const spoken = model.output === "audio";
  // What a speech model was given to say is no part of a dialogue.
  const turns = branch(conversation, parent).filter(
    (turn, index, all) => !turn.spoken && !all[index + 1]?.spoken,
  );
  const message = addMessage(conversation, parent, { role: "assistant", model: model.id, spoken });
  const work = async (signal) => {
    if (spoken) message.finish = await speak(model, turns.at(-1), message, signal);
    else await writeText(model, turns, message, signal);
  };
  run(conversation, message, work, (error) => (message.error = nameAttachment(error.message, turns)));
}

export function readAloud(conversation, message, text, model, onError) {
  run(conversation, message, (signal) => speak(model, { text }, message, signal), onError);
}
