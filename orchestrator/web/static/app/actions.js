// Changes that more than one view makes.
import { request, taskPath } from "./api.js";
import { savesEnded, sendDraft, unsentOn } from "./draft.js";
import { capital, counted } from "./format.js";
import { ended, startJob } from "./jobs.js";
import { refresh } from "./live.js";
import { completing, reviewFirst } from "./state.js";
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
export async function mayStart(ids, sent) {
  await savesEnded();
  const left = ids.flatMap(unsentOn).filter(({ name }) => ![sent, "done", "blocked", "stop"].includes(name));
  if (!left.length) return true;
  const what = new Intl.ListFormat("en").format(new Set(left.map((draft) => draft.what)));
  const text = "What you typed there has not been sent, so no agent will read it. It stays here as a draft.";
  return agrees(`Go on without your ${what}?`, text, "Go on without it");
}

const withDraft = (id, name, send) => sendDraft(`${id}:${name}`, send);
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
  const made = await send("POST", "/tasks", card);
  if (!made) return made;
  // The news of a document names the card, and then lists each change.
  const [head, ...rest] = made.document?.split("\n") ?? [`Added “${made.task.title}”.`];
  const changes = rest.filter((line) => line.startsWith("- ")).map((line) => line.slice(2));
  const more = changes.length > MOST_CHANGES_TOLD && `And ${changes.length - MOST_CHANGES_TOLD} more.`;
  const told = [head, changes.slice(0, MOST_CHANGES_TOLD).join("; "), more, warningOf(made)];
  toast(told.filter(Boolean).join(" "), { task: made.task.id, remedies: made.idle?.remedies });
  return made;
}

// Starts a job of the planner's. Resolves, when that ends, to whether it gave a plan.
export async function ask({ id }, verb, body = {}) {
  if (!(await mayStart([id], STARTS[verb]))) return false;
  async function plan(fields) {
    const job = await startJob(taskPath(id, `/${verb}`), fields);
    return Boolean(job && (await ended(job)).answer?.ok);
  }
  if (STARTS[verb] !== verb) return (await commentWith(id, STARTS[verb])) && plan(body);
  return withDraft(id, verb, (typed) => plan({ feedback: [body.feedback, typed].filter(Boolean).join("\n\n") }));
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

// Asks what must be asked before a move, and gives `send` the move's fields. Nothing is sent on cancel.
function confirmMove(tasks, status, options, send) {
  const effects = effectsOf(options);
  if (!QUESTIONS[status] && !effects.length) return send({ status });
  const what = tasks.length === 1 ? `“${tasks[0].title}”` : counted(tasks.length, "task");
  const stops = tasks.some((task) => task.status === "running");
  const { title, action } = QUESTIONS[status] ?? {
    title: () => `Move ${what} to ${capital(status)}?`,
    action: stops ? "Stop and move" : options.every((option) => option.holds) ? "Hold" : "Move",
  };
  const isReport = status === "done" && tasks.length === 1 && tasks[0].status !== "archived";
  const field = isReport ? "Summary for the next worker (optional)" : status === "blocked" && "Reason";
  return confirm(title(what), {
    text: effects.join("\n"),
    field,
    action,
    draft: draftName(tasks, status),
    send: (typed) => send({ status, ...(field && { [isReport ? "summary" : "block_reason"]: typed || null }) }),
  });
}

function tellRefusals(lines, total, remedies) {
  const heading = total > 1 ? [`${lines.length} of ${total} were refused.`] : [];
  if (lines.length) toast([...heading, ...lines].join("\n"), { failed: true, remedies });
}

const idsOf = (tasks) => tasks.map((task) => task.id);
const STARTING = ["ready", "todo"];

// Returns the ids that were not moved.
export async function move(tasks, status) {
  const wanted = tasks.filter((task) => task.status !== status);
  const options = wanted.length && (await send("GET", "/moves", null, { id: idsOf(wanted), to: status }));
  if (!options) return idsOf(wanted);
  const barred = wanted.filter((task) => options[task.id]?.refusal);
  const moving = wanted.filter((task) => options[task.id] && !barred.includes(task));
  const why = (task) => `“${task.title}” cannot go to ${capital(status)}. ${options[task.id].refusal}`;
  tellRefusals(barred.map(why), wanted.length);
  const starts = STARTING.includes(status);
  const isRead = starts || status === "triage";
  if (!moving.length || (isRead && !(await mayStart(idsOf(moving), starts ? "unblock" : null)))) return idsOf(wanted);
  let left = idsOf(moving);
  const theirOptions = moving.map((task) => options[task.id]);
  await confirmMove(moving, status, theirOptions, async (fields) => {
    left = await sendMove(moving, fields);
    return !left.length;
  });
  return [...idsOf(barred), ...left];
}

async function sendMove(tasks, fields) {
  const { status } = fields;
  for (const task of STARTING.includes(status) ? tasks.filter((one) => one.status === "blocked") : [])
    if (!(await commentWith(task.id, "unblock"))) return idsOf(tasks);
  const checked = status === "done" ? idsOf(tasks) : [];
  completing.value = [...completing.value, ...checked];
  const refused = await changeAll(tasks, {
    ...fields,
    grace: true,
    stay: true,
    preview: (status === "triage" && reviewFirst.value) || null,
    unless_running: tasks.every((task) => task.status !== "running"),
  });
  completing.value = completing.value.filter((id) => !checked.includes(id));
  return refused;
}

export async function changeAll(tasks, fields) {
  const ids = idsOf(tasks);
  const frees =
    fields.held === false || (fields.assignee && tasks.some((task) => ["todo", "ready"].includes(task.status)));
  if (frees && !(await mayStart(ids))) return ids;
  const answer = await send("POST", "/tasks/bulk", { ...fields, ids });
  const started = tasks.filter((task) => answer?.results.some((one) => one.id === task.id && one.started));
  if (started.length) toast(["These start as they are:", ...started.map((task) => task.title)].join("\n"));
  const idle = answer?.results.flatMap((result) => result.idle ?? []) ?? [];
  if (idle.length) {
    const remedies = idle.length === 1 ? idle[0].remedies : [];
    toast(idle.map((why) => capital(why.plain)).join("\n"), { failed: true, remedies, about: ids });
  }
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
