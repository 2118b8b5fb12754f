// Changes that more than one view makes.
import { request, taskPath } from "./api.js";
import { draftOf, sendOnce } from "./draft.js";
import { counted } from "./format.js";
import { refresh } from "./live.js";
import { route } from "./route.js";
import { asking } from "./state.js";
import { confirm } from "./ui/confirm.js";
import { toast } from "./ui/toasts.js";

// Returns the answer, or null after showing why there is none.
export async function send(method, path, body = {}, params = {}) {
  try {
    return await request(method, path, { body: method === "DELETE" ? undefined : body, params });
  } catch (error) {
    toast(error.message, { failed: true });
    return null;
  } finally {
    refresh();
  }
}

export const change = (id, fields) => send("PATCH", taskPath(id), fields);
export const act = (id, verb, body) => send("POST", taskPath(id, `/${verb}`), body);

// The filters, or a long column, may keep the new card out of sight, so it is announced.
export async function createCard(card) {
  const made = await sendOnce(card, (key) => send("POST", "/tasks", { ...card, idempotency_key: key }));
  if (made) toast([`Added “${made.task.title}”.`, made.warning].filter(Boolean).join(" "), { task: made.task.id });
  return made;
}

export async function ask(task, verb, body = {}) {
  asking.value = { ...asking.value, [task.id]: verb };
  const outcome = await act(task.id, verb, body);
  asking.value = { ...asking.value, [task.id]: undefined };
  const isOpen = route.value.task === task.id;
  if (outcome && !(isOpen && (outcome.ok || (await isOnCard(task, outcome))))) {
    toast(`${task.title}: ${outcome.reason}`, { failed: !outcome.ok, task: task.id });
  }
  return outcome?.ok;
}

async function isOnCard(task, outcome) {
  const card = await request("GET", taskPath(task.id)).catch(() => null);
  return card?.need?.kind === "question" || card?.need?.text === outcome.reason;
}

const draftName = (tasks, status) => `${tasks.length === 1 ? tasks[0].id : "several"}:${status}`;

// What to ask before a move, and what the move then sends. Null if the person thinks better of it.
async function confirmedMove(tasks, status) {
  const what = tasks.length === 1 ? `“${tasks[0].title}”` : counted(tasks.length, "task");
  const stops = tasks.some((task) => task.status === "running") ? " A running worker is stopped." : "";
  const draft = draftName(tasks, status);
  if (status === "done") {
    const summary = await confirm(`Complete ${what}?`, {
      text: "Tasks that wait for it may start.",
      field: tasks.length === 1 && "Summary for the next worker (optional)",
      action: "Complete",
      draft,
    });
    return summary === null ? null : { status, summary: summary || null };
  }
  if (status === "blocked") {
    const text = `It waits until you unblock it.${stops}`;
    const reason = await confirm(`Block ${what}?`, { text, field: "Reason", action: "Block", draft });
    return reason === null ? null : { status, block_reason: reason };
  }
  const wouldStart = status === "todo" && tasks.some((task) => task.status !== "triage" && !task.waits_for?.length);
  const asked =
    (status === "archived" && [`Archive ${what}?`, `Unfinished subtasks are cancelled too.${stops}`, "Archive"]) ||
    (status === "running" && [
      `Take ${what} yourself?`,
      "No agent is started. After 15 minutes it returns to the queue.",
      "Take it",
    ]) ||
    (wouldStart && [
      `Hold ${what} in Todo?`,
      `It waits for nothing, so it stays there only while it is held.${stops}`,
      "Hold",
    ]) ||
    (stops && [`Move ${what}?`, `${stops} What it has not saved is lost.`, "Stop and move"]);
  if (asked && (await confirm(asked[0], { text: asked[1], action: asked[2] })) === null) return null;
  return { status, held: wouldStart || null };
}

// Returns the ids that were not moved.
export async function move(tasks, status) {
  const moving = tasks.filter((task) => task.status !== status);
  const fields = moving.length ? await confirmedMove(moving, status) : null;
  if (!fields) return moving.map((task) => task.id);
  const noneRuns = moving.every((task) => task.status !== "running");
  const refused = await changeAll(moving, { ...fields, grace: true, unless_running: noneRuns });
  if (refused.length) draftOf(draftName(moving, status)).save(fields.summary ?? fields.block_reason);
  return refused;
}

export async function changeAll(tasks, fields) {
  const ids = tasks.map((task) => task.id);
  const answer = await send("POST", "/tasks/bulk", { ...fields, ids });
  const refused = answer?.results.filter((result) => !result.ok) ?? [];
  if (refused.length) {
    const lines = refused.map(({ id, error }) => error.replace(id, `“${tasks.find((task) => task.id === id).title}”`));
    const heading = ids.length > 1 ? [`${refused.length} of ${ids.length} were refused.`] : [];
    toast([...heading, ...lines].join("\n"), { failed: true });
  }
  return answer ? refused.map((result) => result.id) : ids;
}

export async function assign(tasks, assignee) {
  const running = tasks.some((task) => task.status === "running");
  const text = "Its worker is stopped, and the new assignee starts again.";
  if (running && (await confirm("Reassign running work?", { text, action: "Stop and reassign" })) === null) return;
  await changeAll(tasks, { assignee, reclaim_first: running });
}

export async function nudge() {
  const tick = await send("POST", "/dispatch");
  if (!tick) return;
  const done = [
    tick.spawned.length && `Started ${counted(tick.spawned.length, "task")}.`,
    ...tick.auto_decomposed.map((outcome) => `${outcome.task_id}: ${outcome.reason}`),
  ].filter(Boolean);
  toast([...(done.length ? done : ["Nothing started."]), ...tick.notices].join("\n"));
}
