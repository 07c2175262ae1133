// Keeps conversations in IndexedDB, attachments included, and tells other tabs of each change.

import { toast } from "./controls.js";

const conversations = new Map();
const listeners = [];
const otherTabs = new BroadcastChannel("treadle.history");

const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("treadle", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore("conversations", { keyPath: "id" });
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/** If the browser refuses, the chat goes on from memory. */
async function transact(mode, act) {
  try {
    const transaction = (await database).transaction("conversations", mode);
    const request = act(transaction.objectStore("conversations"));
    transaction.commit();
    return await new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    toast(`The browser cannot keep the history: ${error.message || error.name}`);
  }
}

function changed(id, conversation, elsewhere = false) {
  if (conversation) conversations.set(id, conversation);
  else conversations.delete(id);
  for (const listener of listeners) listener(id, elsewhere);
}

otherTabs.onmessage = async ({ data: id }) =>
  changed(id, await transact("readonly", (store) => store.get(id)), true);

export async function loadHistory() {
  for (const stored of (await transact("readonly", (store) => store.getAll())) ?? [])
    conversations.set(stored.id, stored);
}

export const findConversation = (id) => conversations.get(id);
export const newestFirst = () => [...conversations.values()].sort((a, b) => b.updated - a.updated);

/** The listener gets the conversation's id, and whether another tab made the change. */
export function onHistoryChange(listener) {
  listeners.push(listener);
}

export async function saveConversation(conversation) {
  changed(conversation.id, conversation);
  await transact("readwrite", (store) => store.put(conversation));
  otherTabs.postMessage(conversation.id);
}

export async function deleteConversation({ id }) {
  changed(id, undefined);
  await transact("readwrite", (store) => store.delete(id));
  otherTabs.postMessage(id);
}
