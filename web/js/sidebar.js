// The list of conversations.

import { iconButton, toast } from "./controls.js";
import { title } from "./conversation.js";
import { byId, h, setChildren } from "./dom.js";
import {
  deleteConversation,
  findConversation,
  newestFirst,
  onHistoryChange,
  saveConversation,
} from "./history.js";

const DAY = 24 * 3600 * 1000;
const sidebar = byId("sidebar");
const search = byId("search");
let listed = "";

function period(time) {
  const age = new Date().setHours(0, 0, 0, 0) - time;
  if (age <= 0) return "Today";
  if (age <= DAY) return "Yesterday";
  return age <= 6 * DAY ? "Past week" : "Earlier";
}

async function remove(conversation) {
  search.focus();
  await deleteConversation(conversation);
  toast("Chat deleted", { label: "Undo", run: () => saveConversation(conversation) });
}

function entry({ id, name }) {
  const onDelete = () => remove(findConversation(id));
  return h(
    "div",
    { class: "entry" },
    h("a", { class: "row", href: `#chat/${id}`, title: name }, name),
    iconButton("trash", `Delete ${name}`, onDelete),
  );
}

export function showSidebar() {
  const query = search.value.trim().toLowerCase();
  const entries = newestFirst()
    .filter(({ messages }) => !query || messages.some(({ text }) => text.toLowerCase().includes(query)))
    .map((conversation) => ({
      id: conversation.id,
      name: title(conversation),
      heading: period(conversation.updated),
    }));
  // A reply is saved as it grows, which must not take the focus from the list.
  const listing = JSON.stringify([query, entries]);
  if (listing !== listed) {
    listed = listing;
    const rows = entries.flatMap((item, index) => [
      item.heading !== entries[index - 1]?.heading && h("h2", {}, item.heading),
      entry(item),
    ]);
    setChildren(
      byId("history"),
      rows,
      rows.length === 0 && h("p", {}, query ? "No chat has that text." : "Chats stay in this browser."),
    );
  }
  for (const link of sidebar.querySelectorAll("a"))
    link.ariaCurrent = link.hash === location.hash ? "page" : null;
}

search.addEventListener("input", showSidebar);
onHistoryChange(showSidebar);
sidebar.addEventListener("click", ({ target }) => target.closest("a") && sidebar.togglePopover(false));
