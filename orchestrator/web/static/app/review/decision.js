// What a person does with reviewed work: send it back, merge it, or open a pull request.
import { html, icons, useEffect, useState } from "../../vendor/ui.js";
import { act } from "../actions.js";
import { taskPath } from "../api.js";
import { draftOf } from "../draft.js";
import { Reply } from "../drawer/editing.js";
import { capital } from "../format.js";
import { dismissJob, startJob } from "../jobs.js";
import { Remedies } from "../remedies.js";
import { agrees } from "../ui/confirm.js";
import { Button, Checkbox, Message, Notice } from "../ui/controls.js";
import { JobNotice, useShown } from "../ui/job.js";
import { landingJobOf, sentence, shortCommit } from "./summary.js";

export function Decision({ review, showLatest }) {
  const { task, base, commit, merged_into: mergedInto, landing } = review;
  const [squash, setSquash] = useState(localStorage.getItem("squash") === "true");
  const [draft, setDraft] = useState(false);
  const [sentBack, setSentBack] = useState(null);
  const job = landingJobOf(task.id);
  const isBusy = job?.state === "running";
  const unsent = draftOf(`${task.id}:changes`).words.value?.trim();

  // A commit to merge means that the work has come back.
  useEffect(() => void (commit && setSentBack(null)), [commit]);

  const land = (verb, body) => startJob(taskPath(task.id, `/${verb}`), { commit, squash, ...body });
  function agreesToLand(title, action, sentences) {
    const text = [...sentences, unsent && "The changes that you typed have not been requested."]
      .filter(Boolean)
      .join(" ");
    return agrees(title, text, action);
  }
  async function merge() {
    const checks = review.merge_checks.length
      ? `${base} moves only if the result passes the checks.`
      : "No check will be run.";
    const sentences = [`This merges ${shortCommit(commit)}.`, checks, ...review.warnings, "Nothing is pushed."];
    if (await agreesToLand(`Merge into ${base}?`, "Merge", sentences)) await land("merge");
  }
  const pullAction = review.pull_request ? "Update the pull request" : "Open a pull request";
  async function openPullRequest() {
    if (
      await agreesToLand(`${pullAction}?`, "Push", [
        squash && "Its changes are pushed as one commit.",
        `The branch is pushed, at ${shortCommit(commit)}.`,
        "The description has your request, the plan, the checks and the cost.",
      ])
    )
      await land("pr", { draft: draft && !review.pull });
  }
  async function pushAnyway() {
    const warning = "Whoever can read the remote will see these values, and that cannot be taken back.";
    if (await agreesToLand("Is none of these a secret?", "Push", [warning]))
      await land("pr", { ...job.request, allow_secrets: job.problem.secrets.map(({ id }) => id) });
  }
  async function requestChanges(body) {
    const sent = await act(task.id, "request-changes", { body });
    if (sent) setSentBack({ commit });
    return sent;
  }

  async function readOn() {
    showLatest();
    // That failure was of the commit before.
    if (job?.state === "failed") await dismissJob(job);
  }

  const canLand = commit && !mergedInto;
  const isBarred = isBusy || Boolean(showLatest);
  const action = (text, onClick, primary) => html`
    <${Button} primary=${primary} disabled=${isBarred} onClick=${onClick}>${text}<//>
  `;
  const mend = action("Have an agent mend it", () => land("merge", { resolve: true }), true);
  const waysOut = ({ request, problem: { fault, secrets, code } }) =>
    (fault && mend) ||
    (secrets && action("These are no secrets", pushAnyway)) ||
    (code === "pull_request_closed" && action("Open it again", () => land("pr", { ...request, reopen: true })));

  function notice() {
    if (showLatest && !isBusy)
      return html`
        <${Moved} job=${job} onShow=${readOn} />
      `;
    if (job?.state === "done")
      return html`
        <${Landed} job=${job} />
      `;
    if (job && job.state !== "cancelled")
      return html`
        <${JobNotice} job=${job} failed=${failureOf} actions=${waysOut} />
      `;
    // After a lost reply, the work may be back before the page learns that it was sent.
    if (sentBack && (!commit || commit === sentBack.commit))
      return html`
        <${Notice} tone="success" icon=${icons.CircleCheck} title="Sent back">
          An agent gets your words, and changes this branch.
        <//>
      `;
    if (review.fault)
      return html`
        <${Notice} tone="warning" icon=${icons.CircleAlert} title="It cannot be merged as it is" actions=${mend}>
          <${Message} text=${capital(review.fault)} />
        <//>
      `;
    if (!canLand)
      return html`
        <p class="muted wrap">${whyNoMerge(review)}</p>
      `;
    return (
      landing &&
      html`
        <${Queued} landing=${landing} remedies=${review.remedies} />
      `
    );
  }

  return html`
    <section class="verdict" aria-label="Decision">
      ${notice()}
      <div class="row end">
        ${
          (review.can_request_changes || unsent) &&
          html`
            <${Reply}
              task=${task}
              name="changes"
              label="What should change"
              action="Request changes"
              isLong
              disabled=${isBusy || !review.can_request_changes}
              onSend=${requestChanges}
            />
          `
        }
        ${
          canLand &&
          html`
            <${Button}
              icon=${icons.GitPullRequest}
              title=${review.has_remote ? null : "The repository has no remote."}
              disabled=${isBarred || !review.has_remote}
              onClick=${openPullRequest}
            >
              ${pullAction}
            <//>
            ${
              review.has_remote &&
              !review.pull_request &&
              html`
                <${Checkbox} checked=${draft} onToggle=${setDraft}>Draft<//>
              `
            }
            <${Checkbox}
              checked=${squash}
              onToggle=${(value) => (setSquash(value), localStorage.setItem("squash", value))}
            >
              Squash
            <//>
            <${Button} primary icon=${icons.GitMerge} disabled=${isBarred} onClick=${merge}>Merge<//>
          `
        }
      </div>
    </section>
  `;
}

function whyNoMerge({ merged_into: mergedInto, root, obstacle }) {
  if (mergedInto) return `It is merged into ${mergedInto}.`;
  return root ? "A subtask is not merged by itself. Review the whole plan to see what is." : obstacle;
}

function Moved({ job, onShow }) {
  const wasRefused = job?.state === "failed";
  useShown(wasRefused && job);
  const show = html`
    <${Button} primary onClick=${onShow}>Show the latest changes<//>
  `;
  return html`
    <${Notice} tone="warning" title="The branch has changed" actions=${show}>
      ${wasRefused && `Nothing was ${job.kind === "pr" ? "pushed" : "merged"}.`} You are looking at it as it was when
      you opened it.
    <//>
  `;
}

function Queued({ landing: { policy, plain, needs_person: needsPerson }, remedies }) {
  const buttons = html`
    <${Remedies} remedies=${remedies} />
  `;
  return html`
    <${Notice}
      tone="slim ${needsPerson ? "warning" : ""}"
      icon=${needsPerson ? icons.TriangleAlert : icons.Clock}
      title=${needsPerson && `Triago will not ${policy === "pr" ? "push" : "merge"} it by itself`}
      actions=${remedies.length > 0 && buttons}
    >
      <${Message} text=${sentence(plain)} />
    <//>
  `;
}

function failureOf({ problem: { secrets, fault, plain } }) {
  const found = secrets && ["Its commits add what may be secret.", ...secrets.map(({ place }) => place)].join("\n");
  return html`
    <${Message} text=${found ?? capital(fault ?? plain)} />
  `;
}

function Landed({ job }) {
  useShown(job);
  const { tone, title, text } = (job.kind === "pr" ? published : merged)(job.answer);
  return html`
    <${Notice} tone=${tone} icon=${tone === "success" ? icons.CircleCheck : icons.CircleAlert} title=${title}>
      <${Message} text=${text} />
    <//>
  `;
}

function merged({ base, handed_over: fault, kept, checks, notes }) {
  if (fault)
    return {
      tone: "warning",
      title: "An agent will mend it",
      text: "Nothing is merged yet. Review it again when it is done.",
    };
  const lines = Object.entries(kept).map(([folder, why]) => `Kept ${folder}: ${why}`);
  const checked = checks.length ? "The result passed the checks. " : "";
  return {
    tone: "success",
    title: `Merged into ${base}`,
    text: [`${checked}Nothing was pushed.`, ...notes, ...lines].join("\n"),
  };
}

function published({ url, is_new: isNew, handed_over: fault, left_to_do: left }) {
  if (fault) return { tone: "warning", title: "An agent will mend it", text: `Nothing is pushed, because ${fault}` };
  if (left) return { tone: "success", title: "The branch is pushed", text: left };
  return { tone: "success", title: isNew ? "The pull request is open" : "The pull request is updated", text: url };
}
