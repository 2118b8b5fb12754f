// Changes that more than one view makes.
import { request, taskPath } from "./api.js";
import { draftOf, savesEnded, sendOnce, unsentOn } from "./draft.js";
import { capital, counted } from "./format.js";
import { refresh } from "./live.js";
import { route } from "./route.js";
import { asking, completing, reviewFirst } from "./state.js";
import { agrees, confirm } from "./ui/confirm.js";
import { toast, toastError } from "./ui/toasts.js";

// Returns the answer, or null after showing why there is none.
export async function send(method, path, body = {}, params = {}) {
  try {
    return await request(method, path, { body: ["GET", "DELETE"].includes(method) ? undefined : body, params });
  } catch (error) {
    toastError(error);
    return null;
  } finally {
    refresh();
  }
}

// A release may start a small card with no plan.
function tellStart(task, answer) {
  if (answer?.start_note) toast(answer.start_note, { task });
  return answer;
}

export const change = async (id, fields) => tellStart(id, await send("PATCH", taskPath(id), fields));
const post = async (id, verb, body) => tellStart(id, await send("POST", taskPath(id, `/${verb}`), body));

// After these, a model or an agent may read the card. Each names the draft that is sent with it, if one is.
const STARTS = {
  approve: null,
  resume: null,
  retry: null,
  unblock: "unblock",
  decompose: "answer",
  specify: "answer",
  revise: "revise",
  replan: "replan",
};

// Asks before work starts without words that were typed for it. `sent` names the draft that goes along.
async function mayStart(ids, sent) {
  await savesEnded();
  const left = ids.flatMap(unsentOn).filter(({ name }) => ![sent, "done", "blocked"].includes(name));
  if (!left.length) return true;
  const what = new Intl.ListFormat("en").format(new Set(left.map((draft) => draft.what)));
  const text = "What you typed there has not been sent, so no agent will read it. It stays here as a draft.";
  return agrees(`Go on without your ${what}?`, text, "Go on without it");
}

// Gives `use` a draft's words, and forgets them if it takes them.
async function withDraft(id, name, use) {
  const { words, save } = draftOf(`${id}:${name}`);
  const typed = words.peek();
  const answer = await use(typed?.trim() ? typed : "");
  if (answer && answer.ok !== false && words.peek() === typed) save(null);
  return answer;
}

const commentWith = (id, name) => withDraft(id, name, (body) => !body || post(id, "comments", { body }));

export async function act(id, verb, body) {
  if (verb in STARTS && !(await mayStart([id], STARTS[verb]))) return null;
  return verb === "unblock"
    ? withDraft(id, verb, (reason) => post(id, verb, { reason, ...body }))
    : post(id, verb, body);
}

// The page has a button in place of the command that ends the warning about an idle task.
const warningOf = ({ warning, idle }) => (idle ? warning.split(idle.sentence)[0] + `${idle.plain}.` : warning);

// The filters, or a long column, may keep the new card out of sight, so it is announced.
const MOST_CHANGES_TOLD = 5;

export async function createCard(card) {
  const made = await sendOnce(card, (key) => send("POST", "/tasks", { ...card, idempotency_key: key }));
  if (!made) return made;
  // The news of a document names the card, and then lists each change.
  const [head, ...rest] = made.document?.split("\n") ?? [`Added “${made.task.title}”.`];
  const changes = rest.filter((line) => line.startsWith("- ")).map((line) => line.slice(2));
  const more = changes.length > MOST_CHANGES_TOLD && `And ${changes.length - MOST_CHANGES_TOLD} more.`;
  const told = [head, changes.slice(0, MOST_CHANGES_TOLD).join("; "), more, warningOf(made)];
  toast(told.filter(Boolean).join(" "), { task: made.task.id, remedies: made.idle?.remedies });
  return made;
}

const giveUp = new Map();

export async function ask(task, verb, body = {}) {
  const { id } = task;
  if (!(await mayStart([id], STARTS[verb]))) return false;
  const isFeedback = STARTS[verb] === verb;
  if (!isFeedback && !(await commentWith(id, STARTS[verb]))) return false;
  asking.value = { ...asking.value, [id]: verb };
  const withFeedback = (typed) => post(id, verb, { feedback: [body.feedback, typed].filter(Boolean).join("\n\n") });
  const answer = isFeedback ? withDraft(id, verb, withFeedback) : post(id, verb, body);
  const outcome = await Promise.race([answer, new Promise((end) => giveUp.set(id, end))]);
  asking.value = { ...asking.value, [id]: undefined };
  const isOpen = route.value.task === id;
  if (outcome && !(isOpen && (outcome.ok || (await isOnCard(id, outcome))))) {
    const { plain, reason, remedies } = outcome;
    toast(`${task.title}: ${plain ?? reason}`, { failed: !outcome.ok, task: id, remedies });
  }
  return outcome?.ok;
}

export async function cancelPlanning(id) {
  if (await post(id, "cancel")) giveUp.get(id)?.(null);
}

async function isOnCard(id, { reason, plain }) {
  const card = await request("GET", taskPath(id)).catch(() => null);
  return card?.need?.kind === "question" || [reason, plain ?? reason].includes(card?.need?.text);
}

const draftName = (tasks, status) => `${tasks.length === 1 ? tasks[0].id : "several"}:${status}`;

// These moves are always asked about. Any other is asked about if the server names an effect.
const QUESTIONS = {
  done: { title: (what) => `Complete ${what}?`, action: "Complete" },
  blocked: { title: (what) => `Block ${what}?`, action: "Block" },
  archived: { title: (what) => `Archive ${what}?`, action: "Archive" },
  running: { title: (what) => `Take ${what} yourself?`, action: "Take it" },
};

function effectsOf(options) {
  const effects = Map.groupBy(
    options.flatMap((option) => option.effects),
    (effect) => effect,
  );
  const share = (count) => (options.length > 1 ? `${count} of ${options.length}: ` : "");
  return [...effects].map(([effect, all]) => share(all.length) + effect);
}

// What to ask before a move, and what the move then sends. Null if the person thinks better of it.
async function confirmedMove(tasks, status, options) {
  const effects = effectsOf(options);
  if (!QUESTIONS[status] && !effects.length) return { status };
  const what = tasks.length === 1 ? `“${tasks[0].title}”` : counted(tasks.length, "task");
  const stops = tasks.some((task) => task.status === "running");
  const { title, action } = QUESTIONS[status] ?? {
    title: () => `Move ${what} to ${capital(status)}?`,
    action: stops ? "Stop and move" : options.every((option) => option.holds) ? "Hold" : "Move",
  };
  const isReport = status === "done" && tasks.length === 1 && tasks[0].status !== "archived";
  const field = isReport ? "Summary for the next worker (optional)" : status === "blocked" && "Reason";
  const typed = await confirm(title(what), {
    text: effects.join("\n"),
    field,
    action,
    draft: draftName(tasks, status),
  });
  return typed === null ? null : { status, ...(field && { [isReport ? "summary" : "block_reason"]: typed || null }) };
}

function tellRefusals(lines, total, remedies) {
  const heading = total > 1 ? [`${lines.length} of ${total} were refused.`] : [];
  if (lines.length) toast([...heading, ...lines].join("\n"), { failed: true, remedies });
}

// Returns the ids that were not moved.
export async function move(tasks, status) {
  const wanted = tasks.filter((task) => task.status !== status);
  const idsOf = (some) => some.map((task) => task.id);
  const options = wanted.length && (await send("GET", "/moves", null, { id: idsOf(wanted), to: status }));
  if (!options) return idsOf(wanted);
  const barred = wanted.filter((task) => options[task.id]?.refusal);
  const moving = wanted.filter((task) => options[task.id] && !barred.includes(task));
  const why = (task) => `“${task.title}” cannot go to ${capital(status)}. ${options[task.id].refusal}`;
  tellRefusals(barred.map(why), wanted.length);
  const starts = ["ready", "todo"].includes(status);
  const isRead = starts || status === "triage";
  const fields =
    moving.length &&
    (!isRead || (await mayStart(idsOf(moving), starts ? "unblock" : null))) &&
    (await confirmedMove(
      moving,
      status,
      moving.map((task) => options[task.id]),
    ));
  if (!fields) return idsOf(wanted);
  for (const task of starts ? moving.filter((one) => one.status === "blocked") : [])
    if (!(await commentWith(task.id, "unblock"))) return idsOf(wanted);
  const checked = status === "done" ? idsOf(moving) : [];
  completing.value = [...completing.value, ...checked];
  const refused = await changeAll(moving, {
    ...fields,
    grace: true,
    stay: true,
    preview: (status === "triage" && reviewFirst.value) || null,
    unless_running: moving.every((task) => task.status !== "running"),
  });
  completing.value = completing.value.filter((id) => !checked.includes(id));
  if (refused.length) draftOf(draftName(moving, status)).save(fields.summary ?? fields.block_reason);
  return [...idsOf(barred), ...refused];
}

export async function changeAll(tasks, fields) {
  const ids = tasks.map((task) => task.id);
  const frees =
    fields.held === false || (fields.assignee && tasks.some((task) => ["todo", "ready"].includes(task.status)));
  if (frees && !(await mayStart(ids))) return ids;
  const answer = await send("POST", "/tasks/bulk", { ...fields, ids });
  const started = tasks.filter((task) => answer?.results.some((one) => one.id === task.id && one.started));
  if (started.length) toast(["These start as they are:", ...started.map((task) => task.title)].join("\n"));
  const refused = answer?.results.filter((result) => !result.ok) ?? [];
  tellRefusals(
    refused.map((result) => result.plain),
    ids.length,
    refused.length === 1 ? refused[0].remedies : [],
  );
  return answer ? refused.map((result) => result.id) : ids;
}

export async function assign(tasks, assignee) {
  const running = tasks.some((task) => task.status === "running");
  const text = "Its worker is stopped, and the new assignee starts again.";
  if (running && !(await agrees("Reassign running work?", text, "Stop and reassign"))) return;
  await changeAll(tasks, { assignee, reclaim_first: running });
}

export async function nudge() {
  const tick = await send("POST", "/dispatch");
  if (!tick) return;
  const planned = tick.auto_decomposed.filter((outcome) => outcome.ok).length;
  const unplanned = tick.auto_decomposed.length - planned;
  const done = [
    tick.spawned.length && `Started ${counted(tick.spawned.length, "task")}.`,
    planned > 0 && `Planned ${counted(planned, "card")}.`,
    unplanned > 0 && `${counted(unplanned, "card")} could not be planned. See Needs you.`,
  ].filter(Boolean);
  toast([...(done.length ? done : ["Nothing started."]), ...tick.notices].join("\n"));
}
