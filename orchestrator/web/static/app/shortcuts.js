import { html, signal } from "../vendor/ui.js";
import { go, route } from "./route.js";
import { selection } from "./state.js";
import { Modal } from "./ui/confirm.js";
import { Button } from "./ui/controls.js";

const LISTED = [
  ["N", "Write an idea"],
  ["C", "Add a card to triage"],
  ["/", "Search"],
  ["↑ ↓ ← →", "Move between cards (or K J H L)"],
  ["Enter", "Open the card"],
  ["Space", "Pick the card up; ← → and Space put it down"],
  ["X", "Select the card"],
  ["B", "Board"],
  ["T", "Triage"],
  ["I", "Needs you"],
  [",", "Settings"],
  ["Esc", "Close, or clear the selection"],
  ["?", "This list"],
];
const STEPS = {
  ArrowUp: [0, -1],
  k: [0, -1],
  ArrowDown: [0, 1],
  j: [0, 1],
  ArrowLeft: [-1, 0],
  h: [-1, 0],
  ArrowRight: [1, 0],
  l: [1, 0],
};
const isShown = signal(false);

export const showShortcuts = () => (isShown.value = true);

function onBoard(selector, act) {
  if (route.value.view) go({ view: null });
  const element = document.querySelector(selector);
  if (element) act(element);
  else requestAnimationFrame(() => document.querySelector(selector) && act(document.querySelector(selector)));
}

const KEYS = {
  n: () => onBoard("#idea", (box) => box.focus()),
  c: () => onBoard("[data-column=triage] .add", (button) => button.click()),
  "/": () => onBoard("#search", (box) => box.focus()),
  x: () => document.activeElement.closest(".card")?.querySelector("input").click(),
  b: () => go({ view: null }),
  t: () => go({ view: "triage" }),
  i: () => go({ view: "inbox" }),
  ",": () => go({ view: "settings" }),
  "?": showShortcuts,
};

function step([across, down]) {
  const columns = [...document.querySelectorAll("[data-column]")]
    .map((column) => [...column.querySelectorAll(".card-title")])
    .filter((titles) => titles.length);
  const at = columns.findIndex((titles) => titles.includes(document.activeElement));
  if (at < 0) return columns[0]?.[0].focus();
  const titles = columns[at + across] ?? columns[at];
  const row = columns[at].indexOf(document.activeElement) + down;
  titles[Math.max(0, Math.min(row, titles.length - 1))].focus();
}

export function listenForShortcuts() {
  addEventListener("keydown", (event) => {
    const isTaken = event.defaultPrevented || event.isComposing || document.querySelector("dialog[open], .card.lifted");
    if (isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
    if (event.key === "Escape") {
      if (route.value.task) go({ task: null });
      else if (isTyping) event.target.blur();
      else selection.value = new Set();
    } else if (!isTyping && !route.value.task) {
      const action = KEYS[event.key] ?? (STEPS[event.key] && !route.value.view && (() => step(STEPS[event.key])));
      if (action) {
        event.preventDefault();
        action();
      }
    }
  });
}

export function ShortcutHelp() {
  const close = () => (isShown.value = false);
  return (
    isShown.value &&
    html`
      <${Modal} title="Keyboard shortcuts" onClose=${close}>
        <dl class="shortcuts">
          ${LISTED.map(
            ([key, meaning]) => html`
              <dt><kbd>${key}</kbd></dt>
              <dd>${meaning}</dd>
            `,
          )}
        </dl>
        <div class="row end"><${Button} onClick=${close}>Close<//></div>
      <//>
    `
  );
}
