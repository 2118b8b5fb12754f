// Unsent words outlive a closed drawer, a reload and a restart of the server.
import { useEffect, useState } from "../vendor/ui.js";
import { request, taskPath } from "./api.js";
import { boardSlug } from "./route.js";

const GRACE_RENEWAL_MS = 10_000;

// Null means that there is no draft.
export function useDraft(name) {
  const key = `draft:${boardSlug.peek()}:${name}`;
  const [draft, setDraft] = useState(() => JSON.parse(localStorage.getItem(key)));
  const save = (value) => {
    setDraft(value);
    try {
      if (value === null || value === "") localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify(value));
    } catch {
      // The browser's storage is full. The words are still in their field.
    }
  };
  // Whatever was typed while `sent` was on its way stays.
  const clear = (sent) => [null, JSON.stringify(sent)].includes(localStorage.getItem(key)) && save(null);
  return [draft, save, clear];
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
