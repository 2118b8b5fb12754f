// Long work, such as a merge or a plan. The server does it, and the page only shows what the server says of it.
import { computed, effect, signal, useMemo } from "../vendor/ui.js";
import { lastWritten, request, signedOut, taskPath } from "./api.js";
import { onRefresh, refresh, spaced } from "./live.js";
import { boardSlug } from "./route.js";
import { toastError } from "./ui/toasts.js";

const POLL_MS = 500;
const REST_MS = 200;

// Those of the board on screen, and of any other on which this page has seen one. Each has its `board`.
const known = signal([]);
// The paths of those that this page has asked for, until it has the reply.
const asked = signal([]);
// Those that this page has seen running.
export const watched = new Set();

export const jobs = computed(() => known.value.filter((job) => !job.is_outdated));

const subjectOf = (job) => job.task_id ?? job.kind;
const runs = (job) => job?.state === "running";

// `subject` is a card's id, or the kind of a job that is for no single card.
export const jobOf = (subject) => jobs.value.find((job) => job.board === boardSlug.value && subjectOf(job) === subject);
export const isRunning = (subject) => runs(jobOf(subject));

const BATCH_PATHS = { merge_all: "/merge", assess: "/triage", investigate: "/triage/investigate" };
const pathOf = ({ kind, task_id: id }) => (id ? taskPath(id, `/${kind}`) : BATCH_PATHS[kind]);

// Whether the card is being merged or pushed, from the moment that this page asks for that. A view that runs git
// holds off meanwhile, since it would slow that work.
export function useIsLanding(id) {
  const isAtWork = (kind) =>
    asked.value.includes(taskPath(id, `/${kind}`)) || (isRunning(id) && jobOf(id).kind === kind);
  return useMemo(() => computed(() => Boolean(id) && ["merge", "pr"].some(isAtWork)), [id]).value;
}

// Returns the job, or null after showing why there is none.
export async function startJob(path, body = {}, params = {}) {
  asked.value = [...asked.peek(), path];
  try {
    return await start(path, body, params);
  } finally {
    asked.value = asked.peek().filter((one) => one !== path);
  }
}

async function start(path, body, params) {
  const board = boardSlug.peek();
  const started = await change("POST", path, { body, params, headers: { Prefer: "respond-async" } });
  if (!started) return null;
  const job = { ...started, board };
  starts++;
  watched.add(job.id);
  // The list may know already that it has ended.
  const listedJob = known.peek().find(({ id }) => id === job.id);
  if (!listedJob) show((old) => old.board === board && subjectOf(old) === subjectOf(job), [job]);
  else if (!runs(listedJob)) refresh({ atOnce: true });
  load();
  return job;
}

export const cancelJob = ({ id, board }) => change("POST", `/jobs/${id}/cancel`, { params: { board } });
export const dismissJob = ({ id, board }) => change("DELETE", `/jobs/${id}`, { params: { board } });

// The job as it has ended. One that another page has dismissed meanwhile has no state.
export function ended({ id }) {
  return new Promise((resolve) => {
    const stop = effect(() => {
      const job = known.value.find((one) => one.id === id);
      if (runs(job)) return;
      queueMicrotask(() => stop());
      resolve(job ?? { id });
    });
  });
}

// The same for a job that an earlier page started, which may not be listed yet.
export async function endedEarlier(job, board) {
  await loadBoard(board);
  return ended(job);
}

async function change(method, path, options) {
  try {
    return await request(method, path, options);
  } catch (error) {
    toastError(error);
    return null;
  } finally {
    refresh();
  }
}

function show(isReplaced, newer) {
  const before = known.peek();
  const after = [...before.filter((job) => !isReplaced(job)), ...newer];
  for (const job of newer.filter(runs)) watched.add(job.id);
  // A job shows that the write which asked for it arrived, even if its reply did not.
  const started = newer.filter((job) => !before.some(({ id }) => id === job.id));
  if (started.length) lastWritten.value = started.map((job) => job.task_id ?? pathOf(job));
  if (JSON.stringify(after) !== JSON.stringify(before)) known.value = after;
  // A job's result is shown together with what it has changed.
  if (before.some((job) => runs(job) && !runs(after.find(({ id }) => id === job.id)))) refresh({ atOnce: true });
}

let starts = 0;
let poll;

const load = spaced(async () => {
  clearTimeout(poll);
  if (signedOut.peek()) return;
  const others = known.peek().filter((job) => runs(job) || job.state === "failed");
  for (const board of new Set([boardSlug.peek(), ...others.map((job) => job.board)])) await loadBoard(board);
  // A job's end is a write to the board, but its progress is none.
  if (known.peek().some(runs)) poll = setTimeout(load, POLL_MS);
}, REST_MS);

async function loadBoard(board) {
  const startsBefore = starts;
  const listed = board && (await request("GET", "/jobs", { params: { board } }).catch(() => null));
  // A list that was asked for before a job started would take that job off the screen.
  if (listed && starts === startsBefore)
    show(
      (job) => job.board === board,
      listed.map((job) => ({ ...job, board })),
    );
}

onRefresh(() => document.hidden || load());
