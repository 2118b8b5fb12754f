// Unsent words outlive a closed drawer, a reload and a restart of the server, and are the same in every tab.
import { signal, useEffect, useLayoutEffect, useState } from "../vendor/ui.js";
import { beforeWrite, replyTo, request, taskPath } from "./api.js";
import { endedEarlier } from "./jobs.js";
import { refresh } from "./live.js";
import { boardSlug } from "./route.js";

const GRACE_RENEWAL_MS = 10_000;
const drafts = new Map();
const saves = new Set();
// The drafts that are being sent.
const sending = new Set();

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
      keep(key, value);
    };
    drafts.set(key, { words, save, boxes: signal(0), receipt: `sent:${key}` });
    settle(drafts.get(key), boardSlug.peek());
  }
  return drafts.get(key);
}

function keep(key, value) {
  try {
    if (value) localStorage.setItem(key, JSON.stringify(value));
    else localStorage.removeItem(key);
  } catch {
    // The browser's storage is full. The words last as long as the page.
  }
}

// A draft's receipt names the write that carries its words, since the page may be gone before that write ends.
beforeWrite.add((key, body) => {
  const texts = Object.values(body ?? {}).filter((value) => typeof value === "string");
  for (const { receipt, typed } of sending)
    if (texts.some((text) => `\n${text.trim()}`.endsWith(`\n${typed.trim()}`))) keep(receipt, { key, typed });
});

// Forgets the words that an earlier page sent, if they were taken.
async function settle({ words, save, receipt }, board) {
  const sent = localStorage.getItem(receipt);
  if (!sent) return;
  const { key, typed } = JSON.parse(sent);
  const { status, answer } = await replyTo(key);
  if (status === 401) return;
  const outcome = status === 202 ? (await endedEarlier(answer, board)).answer : status < 300 && answer;
  const isTaken = outcome && (outcome.results ?? [outcome]).every(({ ok }) => ok !== false);
  if (isTaken && words.peek() === typed) save(null);
  if (localStorage.getItem(receipt) === sent) keep(receipt, null);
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

// Gives `send` a draft's words, and forgets them only once it has taken them.
export async function sendDraft(name, send) {
  const { words, save, boxes, receipt } = draftOf(name);
  const typed = words.peek();
  const sent = { receipt, typed };
  if (typed?.trim()) sending.add(sent);
  // Words that are on their way are not shown as left over.
  boxes.value++;
  try {
    const answer = await send(typed?.trim() ? typed : "");
    if (answer && words.peek() === typed) save(null);
    if (answer) keep(receipt, null);
    return answer;
  } finally {
    sending.delete(sent);
    boxes.value--;
  }
}

// A stored text that a person may replace. `store(text, basedOn)` sends it, and throws if it is refused.
// The draft remembers what it began from, so that it never erases a newer text unseen: that text is `theirs`.
export function useField(name, current, store) {
  const [draft, setDraft] = useDraft(name);
  const [failure, setFailure] = useState(null);
  const { words } = draftOf(name);
  // The save arrived although its reply did not, or someone else wrote the same.
  useEffect(() => void (draft && draft.text === current && setDraft(null)), [current]);
  function type(text) {
    setFailure(null);
    setDraft(text === current ? null : { from: current, ...words.peek(), text });
  }
  async function send(text) {
    setFailure(null);
    if (words.peek()) setDraft({ ...words.peek(), sent: text });
    try {
      // By now a newer text, if the page knows of one, has been on screen.
      await store(text, current);
      // Whatever was typed meanwhile stays.
      if (words.peek()?.text === text) setDraft(null);
      return true;
    } catch (error) {
      setFailure(error.message);
      return false;
    } finally {
      refresh();
    }
  }
  function save() {
    const saving = send(words.peek()?.text ?? current).finally(() => saves.delete(saving));
    saves.add(saving);
    return saving;
  }
  return {
    text: draft?.text ?? current,
    isChanged: Boolean(draft),
    theirs: draft && ![draft.from, draft.sent, draft.text].includes(current) ? current : null,
    failure,
    type,
    save,
    discard: () => type(current),
  };
}

// A field that saves when it is left may still be on its way when the next click lands.
export const savesEnded = () => Promise.all(saves);

// The drafts that a card can have, and what a person would call each.
const OF_A_CARD = {
  title: "title",
  body: "description",
  tags: "tags",
  check: "check",
  summary: "summary",
  prerequisite: "prerequisite",
  comment: "comment",
  tell: "words to the agent",
  step: "edit of a proposed task",
  revise: "words to the planner",
  replan: "words to the planner",
  closing: "reason for closing",
  changes: "request for changes",
  answer: "answers",
  unblock: "note",
  done: "summary",
  blocked: "reason",
  stop: "reason for stopping",
};

export const unsentOn = (id) =>
  Object.entries(OF_A_CARD)
    .map(([name, what]) => ({ name, what, ...draftOf(`${id}:${name}`) }))
    .filter(({ words }) => words.value);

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
