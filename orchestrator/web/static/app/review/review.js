// The review of a task's or a plan's work: its checks, cost and diff.
import { html, icons, useRef } from "../../vendor/ui.js";
import { useDraft } from "../draft.js";
import { Markdown } from "../drawer/markdown.js";
import { agentSpending, capital, counted, modelSpending, unmasked } from "../format.js";
import { linkProps, route } from "../route.js";
import { TaskLink } from "../ui/badges.js";
import { Hint, Icon, Notice, Section, Warnings } from "../ui/controls.js";
import { Decision } from "./decision.js";
import { Files } from "./files.js";
import { LineCounts, Standing, reviewLink, useReview } from "./summary.js";

export default function ReviewView() {
  return html`
    <${Review} key=${route.value.of} id=${route.value.of ?? "none"} />
  `;
}

function Review({ id }) {
  const { data: review, error } = useReview(id);
  const [words, setWords] = useDraft(`${id}:changes`);
  const page = useRef();
  function quote(place) {
    setWords(words?.trim() ? `${words.trimEnd()}\n${place}` : place);
    page.current.parentElement.querySelector(".verdict textarea")?.focus();
  }
  return html`
    <div class="page" ref=${page}>
      <div class="page-body review">
        <${Notice} tone="danger" title="The changes cannot be read">${error?.message}<//>
        <${Notice} icon=${icons.LoaderCircle}>${!review && !error && "Reading the changes…"}<//>
        ${
          review &&
          html`
            <${Heading} review=${review} />
            <div class="evidence">
              <${Checks} review=${review} />
              <${Cost} review=${review} />
            </div>
            <${Warnings} texts=${[...review.omissions, ...review.warnings]} />
            ${review.branches.map(
              (branch) => html`
                <${Section}
                  key=${branch.commit}
                  title="${review.branches.length > 1 ? `${branch.title}: ` : ""}${counted(branch.files.length, "file")} changed"
                  tools=${html`
                    <${LineCounts} files=${branch.files} />
                  `}
                >
                  <${Files} branch=${branch} onQuote=${review.can_request_changes ? quote : () => {}} />
                <//>
              `,
            )}
            <${Hint}>${!review.branches.length && "No change has been committed."}<//>
          `
        }
      </div>
    </div>
    ${
      review &&
      html`
        <${Decision} review=${review} />
      `
    }
  `;
}

function Heading({ review }) {
  const { task, root, base, branches, summary, pull_request: pull } = review;
  return html`
    <div class="stack">
      <h1 class="wrap" dir="auto">${unmasked(task.title)}</h1>
      <div class="row muted">
        <${Standing} review=${review} />
        ${
          branches.length === 1 &&
          html`
            <code class="wrap">${branches[0].branch}</code>
            ${
              base &&
              html`
                <${Icon} of=${icons.ArrowRight} size=${12} />
                <code>${base}</code>
              `
            }
          `
        }
        <span class="grow" />
        ${
          pull?.startsWith("https://") &&
          html`
            <a href=${pull} target="_blank" rel="noreferrer">See the pull request</a>
          `
        }
        ${
          root &&
          html`
            <a ...${reviewLink(root.id)}>Review the whole plan</a>
          `
        }
        <a ...${linkProps({ task: task.id })}>Open the card</a>
      </div>
      <${Markdown} text=${summary} />
    </div>
  `;
}

function Outcome({ passed, task, of, children, details }) {
  const line = html`
    <span class=${passed ? "success-text" : "danger-text"}>
      <${Icon} of=${passed ? icons.CircleCheck : icons.CircleAlert} />
    </span>
    <span class="grow wrap">${children}</span>
    ${
      task.id !== of.id &&
      html`
        <span class="muted clip">${task.title}</span>
      `
    }
  `;
  return details
    ? html`
        <details open=${!passed}>
          <summary class="outcome">${line}</summary>
          <pre class="plain log" tabindex="0">${details}</pre>
        </details>
      `
    : html`
        <div class="outcome">${line}</div>
      `;
}

function Checks({ review: { task, checks, verdicts, skipped_checks: skipped } }) {
  return html`
    <${Section} title="Checks">
      <div class="panel rows">
        ${checks.map(
          (check) => html`
            <${Outcome} passed=${!check.problem} task=${check.task} of=${task} details=${check.output}>
              <code>${check.command}</code>
              ${check.problem || "passed"}
            <//>
          `,
        )}
        ${verdicts.map(
          (one) => html`
            <${Outcome} passed=${one.verdict !== "fail"} task=${one.task} of=${task} details=${one.summary}>
              Review: ${one.verdict === "fail" ? "failed" : "passed"}
            <//>
          `,
        )}
        ${skipped.map(
          (one) => html`
            <div class="outcome warning-text">
              A person skipped the check of
              <${TaskLink} task=${one} />
            </div>
          `,
        )}
        <${Hint}>${checks.length + verdicts.length + skipped.length === 0 && "No check was run on this work."}<//>
      </div>
    <//>
  `;
}

function Cost({ review: { agent_spending: agents, model_spending: models } }) {
  return html`
    <${Section} title="Cost">
      <dl class="panel rows">
        <div class="outcome">
          <dt class="muted grow">Agents</dt>
          <dd>${capital(agentSpending(agents) || "none recorded")}</dd>
        </div>
        <div class="outcome">
          <dt class="muted grow">Planning</dt>
          <dd>${models.calls ? modelSpending(models) : "No call"}</dd>
        </div>
      </dl>
    <//>
  `;
}
