// A job on screen: in full where it belongs, and in brief wherever else the person is.
import { html, icons, signal, useEffect, useLayoutEffect } from "../../vendor/ui.js";
import { capital, span } from "../format.js";
import { cancelJob, dismissJob, jobs, watched } from "../jobs.js";
import { connected } from "../live.js";
import { Remedies } from "../remedies.js";
import { boardSlug, linkProps } from "../route.js";
import { now } from "../state.js";
import { Button, Icon, Message, Notice } from "./controls.js";
import { Toast } from "./toasts.js";

const DONE_MS = 8000;
const MOST_REMEMBERED = 100;
const KINDS = {
  decompose: { doing: "Planning", failed: "Planning failed" },
  specify: { doing: "Writing the spec", failed: "Writing the spec failed" },
  replan: { doing: "Replanning", failed: "Replanning failed" },
  revise: { doing: "Revising the plan", failed: "Revising the plan failed" },
  merge: { doing: "Merging", failed: "It is not merged", view: "review" },
  pr: { doing: "Pushing", failed: "The pull request failed", view: "review" },
  merge_all: { doing: "Merging all", failed: "Not all is merged", done: "All is merged.", view: "inbox" },
  assess: {
    doing: "Assessing",
    failed: "The cards were not all assessed",
    done: "The cards are assessed.",
    view: "triage",
  },
  investigate: {
    doing: "Investigating",
    failed: "The cards were not all investigated",
    done: "The investigation has ended.",
    view: "triage",
  },
};

// Work that was cut off may have been done, so its title claims nothing.
const failureTitle = ({ kind, problem }) =>
  ["interrupted", "crashed"].includes(problem.code) ? `${KINDS[kind].doing} was interrupted` : KINDS[kind].failed;

function placeOf({ kind, task_id: id, board }) {
  const { view } = KINDS[kind];
  return view ? { board, view, of: id, task: null } : { board, task: id };
}

// The jobs that a notice shows, once for each notice.
const onScreen = signal([]);
// The jobs whose end the person has been shown. A reload does not tell of them again.
const told = signal(JSON.parse(localStorage.getItem("told")) ?? []);

function markTold({ id }) {
  if (told.peek().includes(id)) return;
  told.value = [...told.peek(), id].slice(-MOST_REMEMBERED);
  localStorage.setItem("told", JSON.stringify(told.peek()));
}

// Keeps the job out of the toasts, for a view that tells of it in some other way.
export function useShown(job) {
  useLayoutEffect(() => {
    if (!job) return;
    if (job.state !== "running") markTold(job);
    const entry = { id: job.id };
    onScreen.value = [...onScreen.peek(), entry];
    return () => (onScreen.value = onScreen.peek().filter((one) => one !== entry));
  }, [job?.id, job?.state]);
}

// `done` gives the words for a job that did not fail, `failed` replaces a failure's, and `actions` its remedies.
export function JobNotice({ job, done, failed, actions }) {
  useShown(job);
  if (!job) return null;
  if (job.state === "running")
    return html`
      <${Running} job=${job} />
    `;
  const dismiss = html`
    <${Button} onClick=${() => dismissJob(job)}>Dismiss<//>
  `;
  if (job.state !== "failed")
    return html`
      <${Notice} tone="slim" icon=${job.state === "done" ? icons.CircleCheck : icons.Ban} actions=${dismiss}>
        ${done?.(job)}
      <//>
    `;
  const buttons = html`
    ${
      actions?.(job) ||
      html`
        <${Remedies} remedies=${job.problem.remedies} />
      `
    }
    ${dismiss}
  `;
  return html`
    <${Notice} tone="danger" icon=${icons.CircleAlert} title=${failureTitle(job)} actions=${buttons}>
      ${
        failed?.(job) ||
        html`
          <${Message} text=${capital(job.problem.plain)} />
        `
      }
    <//>
  `;
}

function Running({ job }) {
  const { waiting, is_cancelling: isCancelling } = job;
  const { doing } = KINDS[job.kind];
  if (!connected.value)
    return html`
      <${Notice} tone="warning" icon=${icons.LoaderCircle} title="${doing}, when last heard of">
        The server cannot be reached. The work needs no page, and its outcome is shown when the server is back.
      <//>
    `;
  const cancel = html`
    <${Button} disabled=${isCancelling} onClick=${() => cancelJob(job)}>Cancel<//>
  `;
  const status = waiting
    ? `${waiting.cause}. Triago tries again in ${span(Math.max(1, waiting.until - now.value))}`
    : job.status;
  return html`
    <${Notice}
      tone=${waiting ? "warning" : "accent"}
      icon=${icons.LoaderCircle}
      title=${isCancelling ? "Cancelling after this step…" : waiting ? "The model's provider is not answering" : `${doing}…`}
      actions=${job.can_cancel && cancel}
    >
      <${Message} text=${capital(status)} />
      <span aria-hidden="true">· ${span(now.value - job.started_at)}</span>
      ${job.notices.map(
        (text) => html`
          <p>${text}</p>
        `,
      )}
    <//>
  `;
}

// For the header.
export function RunningJobs() {
  const running = jobs.value.filter((job) => job.state === "running");
  if (!running.length || !connected.value) return null;
  const lines = running.map((job) => [KINDS[job.kind].doing, job.title].filter(Boolean).join(": "));
  return html`
    <a
      class="pill running-jobs ${running.some((job) => job.waiting) ? "warning" : "accent"}"
      title=${lines.join("\n")}
      aria-label=${lines.join(". ")}
      ...${linkProps(placeOf(running[0]))}
    >
      <${Icon} of=${icons.LoaderCircle} />
      <span class="widest-only">${KINDS[running[0].kind].doing}</span>
      ${running.length > 1 && `+${running.length - 1}`}
    </a>
  `;
}

export function JobToasts() {
  const isNews = (job) => job.state === "failed" || (job.state === "done" && watched.has(job.id));
  return jobs.value
    .filter((job) => isNews(job) && !told.value.includes(job.id) && !onScreen.value.some(({ id }) => id === job.id))
    .map(
      (job) => html`
        <${JobToast} key=${job.id} job=${job} />
      `,
    );
}

function JobToast({ job }) {
  const failed = job.state === "failed";
  useEffect(() => void (failed || setTimeout(() => markTold(job), DONE_MS)), []);
  const where = [job.board !== boardSlug.value && job.board, job.title].filter(Boolean);
  const what = failed ? `${failureTitle(job)}. ${capital(job.problem.plain.split("\n")[0])}` : outcomeOf(job);
  return html`
    <${Toast}
      text=${[...where, what].join(": ")}
      failed=${failed}
      link=${placeOf(job)}
      onDismiss=${() => markTold(job)}
    />
  `;
}

function outcomeOf({ kind, answer }) {
  if (answer.handed_over) return "It went back to an agent, to be mended.";
  if (kind === "merge") return `Merged into ${answer.base}.`;
  if (kind === "pr") return answer.url ? "Its pull request is up to date." : "The branch is pushed.";
  return KINDS[kind].done ?? capital(answer.reason);
}
