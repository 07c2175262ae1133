// Starts the page, chooses its view from the address, and watches the server.

import { getJson } from "./api.js";
import { focusComposer, showChat, stop } from "./chat.js";
import { icon } from "./controls.js";
import { drawDashboard, recordMetrics } from "./dashboard.js";
import { byId, h, setChildren } from "./dom.js";
import { loadHistory } from "./history.js";
import { loadModels } from "./models.js";
import { openSettings, whenSettingsClose } from "./settings.js";
import { showSidebar } from "./sidebar.js";

const POLL_INTERVAL_MS = 1000;

function route() {
  const isDashboard = location.hash === "#dashboard";
  byId("dashboard").hidden = !isDashboard;
  byId("chat").hidden = isDashboard;
  if (isDashboard) {
    document.title = "Dashboard · Treadle";
    drawDashboard();
  } else {
    showChat(location.hash.replace("#chat/", ""));
  }
  showSidebar();
}

function showConnection(error) {
  const banner = byId("connection");
  const needsKey = error?.code === "invalid_api_key";
  const text = needsKey ? error.message : `${error?.message} Trying again…`;
  banner.hidden = !error;
  if (!error || banner.firstChild?.data === text) return;
  setChildren(banner, text, needsKey && h("button", { onclick: () => openSettings("key") }, "Enter a key"));
}

/** Runs in the chat too, so that the dashboard has a past when it is opened. */
async function watchServer() {
  for (let connected = false; ; ) {
    let failure;
    try {
      // A server that comes back may have other models.
      if (!connected) await loadModels();
      if (!document.hidden) recordMetrics(await getJson("metrics"));
    } catch (error) {
      failure = error;
    }
    connected = !failure;
    showConnection(failure);
    await new Promise((resume) =>
      failure?.code === "invalid_api_key" ? whenSettingsClose(resume) : setTimeout(resume, POLL_INTERVAL_MS),
    );
  }
}

function onKey(event) {
  if (event.defaultPrevented || event.isComposing || document.querySelector("dialog[open], :popover-open"))
    return;
  if (event.key === "Escape") {
    if (event.shiftKey) focusComposer();
    else stop();
  } else if (event.key.toLowerCase() === "o" && event.shiftKey && (event.ctrlKey || event.metaKey)) {
    location.hash = "";
  } else {
    return;
  }
  event.preventDefault();
}

for (const element of document.querySelectorAll("[data-icon]")) element.prepend(icon(element.dataset.icon));
byId("open-settings").addEventListener("click", () => openSettings());
addEventListener("keydown", onKey);
addEventListener("hashchange", route);
await loadHistory();
route();
watchServer();
