// What is known of finished work beside its diff: its checks, its proof, its pull request and its cost.
import { html, icons } from "../../vendor/ui.js";
import { act } from "../actions.js";
import { agentSpending, capital, modelSpending, number } from "../format.js";
import { TaskLink } from "../ui/badges.js";
import { Button, Hint, Icon, Notice, Section } from "../ui/controls.js";
import { pullLook } from "./summary.js";

export function Evidence({ review }) {
  return html`
    <div class="evidence">
      <div>
        <${Checks} review=${review} />
        <${Proof} proof=${review.proof} />
      </div>
      <div>
        <${PullRequest} review=${review} />
        <${Cost} review=${review} />
      </div>
    </div>
  `;
}

const MARKS = {
  passed: { tone: "success-text", icon: icons.CircleCheck },
  failed: { tone: "danger-text", icon: icons.CircleAlert },
  pending: { tone: "muted", icon: icons.Clock },
  inconclusive: { tone: "muted", icon: icons.CircleHelp },
  notable: { tone: "warning-text", icon: icons.TriangleAlert },
};
const markOf = (hasPassed) => (hasPassed ? "passed" : "failed");

function markOfCheck({ has_run: hasRun, is_replaced: isReplaced, problem }) {
  if (isReplaced) return problem ? "notable" : "inconclusive";
  return hasRun ? markOf(!problem) : "inconclusive";
}

// `task` is named if it is not the one that the review is `of`.
function Outcome({ mark, task, of, children, details }) {
  const line = html`
    <span class=${MARKS[mark].tone}><${Icon} of=${MARKS[mark].icon} /></span>
    <span class="grow wrap">${children}</span>
    ${
      task?.id !== of?.id &&
      html`
        <span class="muted clip">${task.title}</span>
      `
    }
  `;
  return details
    ? html`
        <details open=${mark === "failed"}>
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
            <${Outcome} mark=${markOfCheck(check)} task=${check.task} of=${task} details=${check.output}>
              <code>${check.command}</code>
              ${check.outcome}${check.task.id !== task.id && ", for this subtask by itself:"}
            <//>
          `,
        )}
        ${verdicts.map(
          (one) => html`
            <${Outcome} mark=${markOf(one.verdict !== "fail")} task=${one.task} of=${task} details=${one.summary}>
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

const ANSWERS = { yes: "passed", no: "failed", unknown: "inconclusive" };
const FINDINGS = {
  base_tests_pass: {
    yes: "The base's tests still pass.",
    no: "The base's tests fail with this change.",
    unknown: "It is not known whether the base's tests still pass.",
  },
  new_tests_fail_without_change: {
    yes: "The new tests fail without the change.",
    no: "No new test fails without the change.",
    unknown: "It is not known whether the new tests fail without the change.",
  },
};
const TOUCHED = { removed: "failed", skipped: "failed", changed: "notable" };

function Proof({ proof }) {
  if (!proof) return null;
  const findings = Object.entries(FINDINGS).map(([name, sentences]) => {
    const { answer, reason, output } = proof[name];
    // Only the loss of one of the base's tests is a fault.
    const mark = answer === "no" && name !== "base_tests_pass" ? "notable" : ANSWERS[answer];
    return html`
      <${Outcome} mark=${mark} details=${output}>
        ${sentences[answer]}
        <span class="muted">${reason && `${capital(reason)}.`}</span>
      <//>
    `;
  });
  const touched = Object.entries(TOUCHED)
    .filter(([how]) => proof[how].length)
    .map(
      ([how, mark]) => html`
        <${Outcome} mark=${mark} details=${proof[how].join("\n")}>
          It ${how} ${number(proof[how].length)} of the base's tests.
        <//>
      `,
    );
  return html`
    <${Section} title="Proof"><div class="panel rows">${touched}${findings}</div><//>
  `;
}

const Fact = ({ name, children }) => html`
  <div class="outcome">
    <dt class="muted grow">${name}</dt>
    <dd>${children}</dd>
  </div>
`;

function PullRequest({ review: { task, pull } }) {
  if (!pull) return null;
  const { url, state, checks, rounds, rounds_left: left, reason } = pull;
  const link = html`
    <a href=${url} target="_blank" rel="noreferrer">See the pull request</a>
  `;
  const goOn = html`
    <${Button} onClick=${() => act(task.id, "retry")}>Let its agent go on<//>
  `;
  // Only a pull request on GitHub has a number here, and is followed.
  const followed = html`
    <${Fact} name="Checks">
      <span class=${MARKS[checks]?.tone}>${capital(checks ?? "none reported")}</span>
    <//>
    <${Fact} name="Rounds of feedback">${rounds}${pullLook(pull).isOver ? "" : `, with ${left} left`}<//>
  `;
  return html`
    <${Section}
      title="Pull request${pull.number ? ` #${pull.number}` : ""}"
      tools=${url.startsWith("https://") && link}
    >
      <dl class="panel rows">
        <${Fact} name="State">${pullLook(pull).text}${state === "fixing" && ` ${reason}`}<//>
        ${pull.number && followed}
      </dl>
      <${Notice} tone="warning slim" actions=${task.status === "done" && rounds > 0 && goOn}>
        ${state === "stalled" && `${capital(reason)}.`}
      <//>
    <//>
  `;
}

function Cost({ review: { agent_spending: agents, model_spending: models } }) {
  return html`
    <${Section} title="Cost">
      <dl class="panel rows">
        <${Fact} name="Agents">${capital(agentSpending(agents) || "none recorded")}<//>
        <${Fact} name="Planning">${models.calls ? modelSpending(models) : "No call"}<//>
      </dl>
    <//>
  `;
}
