// Unsent words outlive a closed drawer, a reload and a restart of the server, and are the same in every tab.
import { signal, useEffect, useLayoutEffect } from "../vendor/ui.js";
import { request, taskPath } from "./api.js";
import { boardSlug } from "./route.js";

const GRACE_RENEWAL_MS = 10_000;
const drafts = new Map();

addEventListener("storage", ({ key, newValue }) => {
  if (drafts.has(key)) drafts.get(key).words.value = JSON.parse(newValue);
});

// `words` is null when there is no draft. `boxes` counts the fields on screen that show it.
export function draftOf(name) {
  const key = `draft:${boardSlug.peek()}:${name}`;
  if (!drafts.has(key)) {
    const words = signal(JSON.parse(localStorage.getItem(key)));
    const save = (value) => {
      words.value = value || null;
      try {
        if (value) localStorage.setItem(key, JSON.stringify(value));
        else localStorage.removeItem(key);
      } catch {
        // The browser's storage is full. The words last as long as the page.
      }
    };
    drafts.set(key, { words, save, boxes: signal(0) });
  }
  return drafts.get(key);
}

export function useDraft(name) {
  const { words, save, boxes } = draftOf(name);
  useLayoutEffect(() => {
    boxes.value++;
    return () => boxes.value--;
  }, [boxes]);
  // Whatever was typed while `sent` was on its way stays.
  const clear = (sent) => words.peek() === sent && save(null);
  return [words.value, save, clear];
}

export const isRewritten = (draft) => Boolean(draft) && draft.text !== draft.from;

// A draft that replaces a text remembers what it began from, so that it never erases a newer one unseen.
export function useRewrite(name, current) {
  const [draft, setDraft, clear] = useDraft(name);
  return {
    draft,
    text: draft?.text ?? current,
    theirs: draft && ![draft.from, draft.text].includes(current) ? current : null,
    type: (text) => setDraft({ from: current, ...draft, text }),
    discard: () => setDraft(null),
    saved: () => clear(draft),
  };
}

// Keeps automation off a triage card while it is being edited.
export function useGrace(task, isEditing) {
  useEffect(() => {
    if (!isEditing || task.status !== "triage") return;
    const renew = () => request("POST", taskPath(task.id, "/grace")).catch(() => {});
    const timer = setInterval(renew, GRACE_RENEWAL_MS);
    renew();
    return () => clearInterval(timer);
  }, [task.id, task.status, isEditing]);
}
