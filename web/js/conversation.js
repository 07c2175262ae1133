// A conversation is a tree, so that editing or regenerating a message keeps what it replaces. It is plain data, as stored:
//
//   { id, updated, last, messages: [{ id, parent, role, text, attachments, … }] }
//
// A message's id is its place in the list. `last` ends the branch that is shown, and is null while there is none.

export function newConversation() {
  const id = Array.from(crypto.getRandomValues(new Uint32Array(2)), (part) => part.toString(36)).join("");
  return { id, updated: Date.now(), last: null, messages: [] };
}

export function addMessage(conversation, parent, fields) {
  const message = { id: conversation.messages.length, parent, text: "", attachments: [], ...fields };
  conversation.messages.push(message);
  conversation.last = message.id;
  conversation.updated = Date.now();
  return message;
}

/** The messages from the first to `last`. */
export function branch({ messages }, last) {
  const path = [];
  for (let id = last; id !== null; id = messages[id].parent) path.push(messages[id]);
  return path.reverse();
}

/** The message and its alternatives, oldest first. */
export function versions({ messages }, message) {
  return messages.filter((other) => other.parent === message.parent);
}

/** Shows this message, and after it the newest reply to each. */
export function chooseVersion(conversation, message) {
  for (let next = message; next; next = conversation.messages.findLast((other) => other.parent === next.id)) {
    conversation.last = next.id;
  }
}

export function title(conversation) {
  const [first] = branch(conversation, conversation.last);
  return first.text.trim().slice(0, 100).replace(/\s+/g, " ") || first.attachments[0].name;
}
