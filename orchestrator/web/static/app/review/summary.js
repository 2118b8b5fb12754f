// A card's changes in brief, and the way to their review.
import { html, icons } from "../../vendor/ui.js";
import { taskPath } from "../api.js";
import { capital, counted, number } from "../format.js";
import { jobOf, useIsLanding } from "../jobs.js";
import { useResource } from "../live.js";
import { linkProps } from "../route.js";
import { Chip } from "../ui/badges.js";
import { Icon } from "../ui/controls.js";

export const reviewLink = (id) => linkProps({ view: "review", of: id, task: null });
export const shortCommit = (commit) => commit.slice(0, 7);
export const sentence = (words) => capital(words).replace(/(?<![.!?])$/, ".");

// A review takes a few dozen git commands, and a person can move a branch without writing to the board.
export const useReview = (id) =>
  useResource(id && taskPath(id, "/review"), {}, { every: 15_000, rest: 2000, isHeld: useIsLanding(id) });

export function LineCounts({ files }) {
  const [added, removed] = ["added", "removed"].map((side) => files.reduce((sum, file) => sum + file[side], 0));
  return html`
    <span class="line-counts">
      ${
        added > 0 &&
        html`
          <span class="success-text">+${number(added)}</span>
        `
      }
      ${
        removed > 0 &&
        html`
          <span class="danger-text">−${number(removed)}</span>
        `
      }
    </span>
  `;
}

// A card's job may also be one that plans it.
export const landingJobOf = (id) => (["merge", "pr"].includes(jobOf(id)?.kind) ? jobOf(id) : null);

const PULL_LOOKS = {
  open: { text: "Open", tone: "success" },
  draft: { text: "Draft", tone: "" },
  fixing: { text: "Fixing", tone: "accent" },
  answering: { text: "Answering its reviewers", tone: "accent" },
  stalled: { text: "Stalled", tone: "warning" },
  closed: { text: "Closed without a merge", tone: "warning", isOver: true },
  merged: { text: "Merged", tone: "accent", isOver: true },
};
export const pullLook = ({ state, is_draft: isDraft }) => PULL_LOOKS[state === "open" && isDraft ? "draft" : state];

function standingOf({ task, merged_into: mergedInto, commit, fault, checks, pull, proof }) {
  const job = landingJobOf(task.id);
  if (mergedInto) return ["accent", icons.GitMerge, `Merged into ${mergedInto}`];
  if (job?.state === "running") return ["accent", icons.LoaderCircle, job.kind === "pr" ? "Pushing" : "Merging"];
  if (checks.some((check) => check.problem && !check.is_replaced))
    return ["danger", icons.CircleAlert, "A check failed"];
  if (fault) return ["danger", icons.CircleAlert, "Conflicts"];
  if (job?.state === "failed")
    return ["danger", icons.CircleAlert, job.kind === "pr" ? "The push failed" : "The merge failed"];
  if (pull?.checks === "failed" && pull.state === "open")
    return ["danger", icons.GitPullRequest, "Pull request: a check failed"];
  if (pull) return [pullLook(pull).tone, icons.GitPullRequest, `Pull request: ${pullLook(pull).text.toLowerCase()}`];
  if (proof && (proof.removed.length || proof.skipped.length || proof.base_tests_pass.answer === "no"))
    return ["warning", icons.TriangleAlert, "Loses a test"];
  if (!commit) return [];
  const own = checks.filter((check) => check.task.id === task.id);
  if (own.some((check) => check.problem)) return ["warning", icons.TriangleAlert, "Failed an earlier check"];
  if (own.some((check) => !check.has_run)) return ["warning", icons.CircleHelp, "Not checked"];
  return ["success", icons.GitMerge, "Ready to merge"];
}

export function Standing({ review }) {
  const [tone, icon, text] = standingOf(review);
  return html`
    <${Chip} tone=${tone} icon=${icon}>${text}<//>
  `;
}

export function ChangesSummary({ card: { task, worktree } }) {
  const review = useReview(worktree?.repository && task.status !== "triage" ? task.id : null).data;
  const files = review?.branches.flatMap((branch) => branch.files);
  if (!files?.length) return null;
  return html`
    <a class="panel changes-summary" ...${reviewLink(task.id)}>
      <span class="muted"><${Icon} of=${icons.FileText} size=${16} /></span>
      <span class="row grow">
        <strong>${counted(files.length, "file")} changed</strong>
        <${LineCounts} files=${files} />
        <${Standing} review=${review} />
      </span>
      <span class="button ${review.commit && !review.merged_into ? "primary" : ""}">Review changes</span>
    </a>
  `;
}
