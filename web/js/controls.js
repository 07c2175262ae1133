// Icons, the buttons made of them, and passing notices.

import { byId, h, setChildren, svg } from "./dom.js";

const ICONS = {
  attach: "M20 11l-8 8a5 5 0 0 1-7-7l8-8a3.3 3.3 0 0 1 4.7 4.7l-8 8a1.6 1.6 0 0 1-2.3-2.3L15 7",
  chart: "M3 12h4l3-7 4 14 3-7h4",
  check: "M5 13l4 4L19 7",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM15 9V4H4v11h5",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7 10l5 5 5-5M5 20h14",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  menu: "M4 7h16M4 12h16M4 17h16",
  next: "M9 6l6 6-6 6",
  plus: "M12 5v14M5 12h14",
  previous: "M15 6l-6 6 6 6",
  regenerate: "M19.5 9A8 8 0 1 0 20 13M20 4v5h-5",
  send: "M12 19V5M6 11l6-6 6 6",
  sliders: "M4 8h9m4 0h3M4 16h3m4 0h9M13 8a2 2 0 1 0 4 0 2 2 0 0 0-4 0M7 16a2 2 0 1 0 4 0 2 2 0 0 0-4 0",
  speak: "M4 10v4h3l5 4V6l-5 4zM16 9a4 4 0 0 1 0 6M18.5 6a8 8 0 0 1 0 12",
  stop: "M8 8h8v8H8z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
};

export function icon(name) {
  return svg(
    "svg",
    { class: `glyph glyph-${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("path", { d: ICONS[name] }),
  );
}

export function iconButton(name, label, onclick, attributes = {}) {
  return h(
    "button",
    { type: "button", class: "icon", title: label, "aria-label": label, onclick, ...attributes },
    icon(name),
  );
}

export function copyButton(label, readText) {
  const button = iconButton("copy", label, async () => {
    try {
      await copy(readText());
    } catch (error) {
      return toast(`Nothing was copied: ${error.message}`);
    }
    announce("Copied");
    setChildren(button, icon("check"));
    setTimeout(() => setChildren(button, icon("copy")), 1500);
  });
  return button;
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Over plain HTTP from another machine, browsers offer only the old way.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  if (!document.execCommand("copy")) throw new Error("the browser does not allow it");
}

let toastTimer;

/** `action`, if given, has a `label` and a function to `run`. */
export function toast(text, action) {
  const clear = () => setChildren(byId("toast"));
  const onclick = () => {
    clear();
    action.run();
  };
  setChildren(byId("toast"), h("span", {}, text), action && h("button", { onclick }, action.label));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(clear, 10_000);
}

/** For screen readers. */
export function announce(text) {
  byId("announcer").textContent = text;
}
