import { signal } from "../../vendor/ui.js";
import { selection } from "../state.js";

// The cards on screen, by id. A card that leaves the screen leaves the selection, so no bulk action reaches it unseen.
const shown = new Map();
const changes = signal(0);
let anchor = null;

// Returns what to call when the card goes.
export function show(task) {
  shown.set(task.id, task);
  changes.value++;
  return () => {
    if (shown.get(task.id) === task) shown.delete(task.id);
    changes.value++;
    // A card that has only changed, or moved to another column, is back by then.
    queueMicrotask(() => selection.peek().has(task.id) && !shown.has(task.id) && selectOnly([...selection.peek()]));
  };
}

export const selectedTasks = () =>
  changes.value ? [...selection.value].map((id) => shown.get(id)).filter(Boolean) : [];

export const selectOnly = (ids) => (selection.value = new Set(ids.filter((id) => shown.has(id))));

export function toggle(id) {
  const next = new Set(selection.value);
  if (!next.delete(id)) next.add(id);
  anchor = id;
  selection.value = next;
}

// From the last card that was clicked, if it is in the same column.
export function selectUpTo(id) {
  const column = document.querySelector(`[data-task="${CSS.escape(id)}"]`).closest("[data-column]");
  const ids = [...column.querySelectorAll("[data-task]")].map((card) => card.dataset.task);
  if (!selection.value.has(anchor) || !ids.includes(anchor)) return toggle(id);
  const ends = [ids.indexOf(anchor), ids.indexOf(id)];
  selection.value = new Set([...selection.value, ...ids.slice(Math.min(...ends), Math.max(...ends) + 1)]);
}
