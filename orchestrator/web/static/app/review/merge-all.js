// Merging every result of a list, each at the commit that the list had.
import { html, icons } from "../../vendor/ui.js";
import { counted } from "../format.js";
import { isRunning, jobOf, startJob } from "../jobs.js";
import { agrees } from "../ui/confirm.js";
import { Button, Message } from "../ui/controls.js";
import { JobNotice } from "../ui/job.js";
import { reviewLink, sentence, shortCommit } from "./summary.js";

const HOW =
  "Each is merged on top of the last, if the result passes its checks. Any other is set aside, and so is one that has changed since or loses a test. Nothing is pushed.";

export function MergeAll({ results }) {
  // A pull request is merged where it is reviewed.
  const chosen = results.filter((one) => one.commit && !one.has_pull_request && one.landing?.code !== "pull_request");
  if (chosen.length < 2) return null;
  async function mergeAll() {
    const bases = [...new Set(chosen.map((one) => one.base))];
    const into = ({ base }) => (bases.length > 1 ? ` into ${base}` : "");
    const caution = ({ landing, doubt }) =>
      landing && landing.code !== "queued" ? `: ${landing.plain}` : doubt ? `: ${doubt}` : "";
    const lines = chosen.map((one) => `• ${one.title} (${shortCommit(one.commit)})${into(one)}${caution(one)}`);
    const left = chosen.length < results.length && "Those with a pull request, or with no base branch here, are left.";
    const text = [...lines, "", [HOW, left].filter(Boolean).join(" ")].join("\n");
    if (await agrees(`Merge ${counted(chosen.length, "result")} into ${bases.join(" and ")}?`, text, "Merge all"))
      await startJob("/merge", { all: true, commits: Object.fromEntries(chosen.map((one) => [one.id, one.commit])) });
  }
  return html`
    <${Button} icon=${icons.GitMerge} disabled=${isRunning("merge_all")} onClick=${mergeAll}>Merge all<//>
  `;
}

// `waiting` are the results that are still not merged.
export function MergeAllNotice({ waiting }) {
  const job = jobOf("merge_all");
  const titleOf = (id) => waiting.find((one) => one.id === id)?.title;
  const left = job?.answer?.results.filter((one) => !one.ok && titleOf(one.task_id));
  const isMended = job?.state === "failed" && left?.length === 0;
  if (!job || isMended) return null;
  const why = ({ task_id: id, outcome, plain }) => html`
    <p>
      <a ...${reviewLink(id)}>${titleOf(id)}</a>
      ·
      <${Message}
        text=${outcome === "not_tried" ? "You cancelled before it was merged." : sentence(plain.split("\n")[0])}
      />
    </p>
  `;
  // The status begins with the id of the result that is being merged.
  const status = job.status.replace(/^[^,]+/, (id) => titleOf(id) ?? id);
  return html`
    <div class="merge-all">
      <${JobNotice}
        job=${{ ...job, status }}
        done=${({ answer }) => `Merged ${counted(answer.results.length, "result")}. Nothing was pushed.`}
        failed=${({ problem }) => [problem.plain, ...(left ?? []).map(why)]}
      />
    </div>
  `;
}
