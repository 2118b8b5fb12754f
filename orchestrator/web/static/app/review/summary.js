// A card's changes in brief, and the way to their review.
import { html, icons } from "../../vendor/ui.js";
import { taskPath } from "../api.js";
import { counted, number } from "../format.js";
import { useResource } from "../live.js";
import { linkProps } from "../route.js";
import { Chip } from "../ui/badges.js";
import { Icon } from "../ui/controls.js";

export const reviewLink = (id) => linkProps({ view: "review", of: id, task: null });

// A review takes a few dozen git commands, and a person can move a branch without writing to the board.
export const useReview = (id) => useResource(id && taskPath(id, "/review"), {}, { every: 15_000, rest: 2000 });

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

export function Standing({ review: { merged_into: mergedInto, commit, fault, checks, pull_request: pull } }) {
  const hasFailed = checks.some((check) => check.problem);
  const [tone, icon, text] = mergedInto
    ? ["accent", icons.GitMerge, `Merged into ${mergedInto}`]
    : hasFailed || fault
      ? ["danger", icons.CircleAlert, hasFailed ? "A check failed" : "Conflicts"]
      : commit
        ? ["success", pull ? icons.GitPullRequest : icons.GitMerge, pull ? "Has a pull request" : "Ready to merge"]
        : [];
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
