// The top of the drawer: what is happening to the card, and what a person can do about it.
import { html, icons, useEffect, useState } from "../../vendor/ui.js";
import { act, ask, cancelPlanning, change, move } from "../actions.js";
import { Countdown } from "../board/card.js";
import { capital, span } from "../format.js";
import { Remedies, isPreviewed, plan } from "../remedies.js";
import { asking, automation, completing, isAutomatic, now, reviewFirst } from "../state.js";
import { NEEDS, TaskLink } from "../ui/badges.js";
import { Button, Checkbox, Message, Notice } from "../ui/controls.js";
import { Reply, hasUnsavedEdit } from "./editing.js";

const TOLD_BY_THE_NEED = ["stuck_in_triage", "limit_reached", "needs_approval"];
// Each of these tells of the same failed runs.
const OF_ONE_FAILURE = ["repeated_failures", "gave_up", "repeated_crashes", "workspace_failed", "work_not_collected"];

export const isBeingPlanned = (card) => card.tile.is_being_planned || Boolean(asking.value[card.task.id]);

export function Attention({ card }) {
  const { task, tile, need } = card;
  if (isBeingPlanned(card))
    return html`
      <${Planning} card=${card} />
    `;
  if (completing.value.includes(task.id))
    return html`
      <${Checking} card=${card} />
    `;
  const failures = card.diagnostics.filter((one) => OF_ONE_FAILURE.includes(one.kind));
  const remedies = failures.flatMap((one) => one.remedies);
  const stop = card.diagnostics.find((one) => one.kind === "stopped");
  const others = card.diagnostics.filter(
    (one) => one !== stop && !failures.includes(one) && !(need && TOLD_BY_THE_NEED.includes(one.kind)),
  );
  const isFailed = need?.kind === "failure";
  const diagnostics = failures.length && !isFailed ? [{ ...failures[0], remedies }, ...others] : others;
  const isPlanStuck = others.some((one) => one.kind === "subtask_gave_up");
  return html`
    ${
      need &&
      html`
        <${Need} card=${card} remedies=${isFailed ? remedies : []} />
      `
    }
    ${diagnostics.map(
      (one) => html`
        <${Diagnostic} card=${card} ...${one} />
      `,
    )}
    ${
      tile.held_by
        ? !["held", "failure"].includes(need?.kind) &&
          html`
            <${Held} card=${card} why=${stop?.plain} />
          `
        : !need &&
          !isPlanStuck &&
          html`
            <${Waits} card=${card} />
          `
    }
    ${
      task.status === "triage" &&
      !card.proposal &&
      html`
        <${PlanButtons} card=${card} />
      `
    }
  `;
}

const Release = ({ tile }) => html`
  <${Button} onClick=${() => act(tile.held_by, "resume")}>Release<//>
`;

const Held = ({ card: { task, tile }, why }) => html`
  <${Notice}
    icon=${icons.Pause}
    actions=${html`
      <${Release} tile=${tile} />
    `}
  >
    ${why && `${capital(why)}. `}${tile.held_by === task.id ? "It is held" : "Its whole plan is held"}, so automation
    leaves it alone.
  <//>
`;

function PlanButtons({ card }) {
  const { task, tile } = card;
  const isEditing = hasUnsavedEdit(task);
  // A click counts at once. The next must wait until the card shows it, or a late answer could undo that one.
  const [chosen, setChosen] = useState(null);
  useEffect(() => void (chosen === card.preview && setChosen(null)), [card.preview, chosen]);
  const preview = chosen ?? isPreviewed(card);
  async function choose(value) {
    setChosen(value);
    if (automation.value?.auto_decompose === false) reviewFirst.value = value;
    if (!(await change(task.id, { preview: value }))) setChosen(null);
  }
  return html`
    <div class="row">
      <${Button}
        primary
        icon=${icons.Workflow}
        disabled=${isEditing}
        onClick=${() => ask(task, "decompose", { preview })}
      >
        Decompose
      <//>
      <${Button} icon=${icons.Sparkles} disabled=${isEditing} onClick=${() => ask(task, "specify", { preview })}>
        Specify
      <//>
      <${Checkbox} checked=${preview} disabled=${chosen !== null} onToggle=${choose}>Review the plan first<//>
      ${
        card.rejected &&
        html`
          <${Button} icon=${icons.Undo2} onClick=${() => act(task.id, "restore", { revision: card.rejected })}>
            Bring the proposal back
          <//>
        `
      }
      <span class="grow muted">${isEditing && "Save or discard your edit first."}</span>
      ${
        tile.grace_ends_at &&
        !card.need &&
        !tile.held_by &&
        html`
          <${Countdown} until=${tile.grace_ends_at} />
        `
      }
    </div>
  `;
}

function Elapsed() {
  const [began] = useState(now.peek());
  return html`
    <span aria-hidden="true">· ${span(now.value - began)}</span>
  `;
}

function Checking({ card }) {
  const commands = [card.projects_check, card.check].filter(Boolean);
  return html`
    <${Notice} tone="accent" icon=${icons.LoaderCircle} title=${commands.length ? "Running its check…" : "Completing…"}>
      ${commands.map(
        (command) => html`
          <code>${command}</code>
        `,
      )}
      <${Elapsed} />
    <//>
  `;
}

function Planning({ card }) {
  const verb = { specify: "Writing the spec", revise: "Revising the plan", replan: "Replanning" }[
    asking.value[card.task.id]
  ];
  const cancel = html`
    <${Button} onClick=${() => cancelPlanning(card.task.id)}>Cancel<//>
  `;
  const status = card.outage
    ? `${card.outage}. Triago keeps trying`
    : (card.job?.status ?? `asking ${automation.value?.model.label ?? "the model"}`);
  return html`
    <${Notice}
      tone=${card.outage ? "warning" : "accent"}
      icon=${icons.LoaderCircle}
      title=${card.outage ? "The model's provider is not answering" : `${verb ?? "Planning"}…`}
      actions=${cancel}
    >
      ${capital(status)}
      <${Elapsed} />
      ${card.job?.notices.map(
        (text) => html`
          <p><${Message} text=${text} /></p>
        `,
      )}
    <//>
    ${
      !card.proposal &&
      !card.graph &&
      html`
        <div class="graph sketch" aria-hidden="true">
          <i />
          <i />
          <i />
          <i />
        </div>
      `
    }
  `;
}

function Waits({ card: { task, tile, why_not_running: why } }) {
  if (tile.stuck_subtasks.length) {
    return html`
      <${Notice} tone="danger" title="The plan is stuck on">
        ${tile.stuck_subtasks.map(
          (other) => html`
            <${TaskLink} task=${other} />
          `,
        )}
      <//>
    `;
  }
  if (tile.waits_for.length && !tile.is_root) {
    return html`
      <${Notice} icon=${icons.Clock} title="Waits for">
        ${tile.waits_for.map(
          (other) => html`
            <${TaskLink} task=${other} />
          `,
        )}
      <//>
    `;
  }
  return why && !tile.waits_for.length && task.status !== "triage"
    ? html`
        <${Notice} icon=${icons.Clock}><${Message} text=${capital(why)} /><//>
      `
    : null;
}

function Need({ card, remedies }) {
  const { task, tile, need } = card;
  if (["proposal", "suggestion"].includes(need.kind)) return null;
  const { icon, tone, badge } = NEEDS[need.kind];
  const isBlocked = task.status === "blocked";
  const isQuestion = need.kind === "question";
  const isParked = card.why_not_running?.startsWith("it is parked");
  const isRetried =
    need.verb === "decompose" && task.status === "triage" && isAutomatic.value && !tile.held_by && !isParked;
  const asked = {
    failure: isBlocked ? "The work failed" : "Planning failed",
    question: isBlocked ? "Its worker asks" : "The planner asks",
  };
  const actions = [
    remedies.length > 0 &&
      html`
        <${Remedies} remedies=${remedies.filter(({ verb }) => verb !== "unblock")} />
      `,
    isQuestion &&
      !isBlocked &&
      html`
        <${Reply}
          task=${task}
          name="answer"
          label="Your answers"
          action="Answer and plan"
          primary
          isLong=${need.text.includes("\n")}
          onSend=${() => plan(card, "decompose")}
        />
      `,
    isBlocked &&
      html`
        <${Reply}
          task=${task}
          name="unblock"
          label=${isQuestion ? "Your answer" : "A note for the next attempt"}
          action=${need.kind === "review" ? "Send back" : "Unblock"}
          mayBeEmpty
          onSend=${() => act(task.id, "unblock")}
        />
      `,
    need.kind === "review" &&
      html`
        <${Button} primary onClick=${() => move([tile], "done")}>Accept<//>
      `,
    need.verb &&
      html`
        <${Button} onClick=${() => plan(card, need.verb)}>Try again<//>
      `,
    ["held", "failure"].includes(need.kind) &&
      tile.held_by &&
      html`
        <${Release} tile=${tile} />
      `,
  ].filter(Boolean);
  return html`
    <${Notice} tone=${tone} icon=${icon} title=${asked[need.kind] ?? badge} actions=${actions.length > 0 && actions}>
      <${Message} text=${capital(need.text) + (isRetried ? "\nIn Auto mode, Triago tries again by itself." : "")} />
    <//>
  `;
}

function Diagnostic({ card, severity, plain, remedies }) {
  const named = card.tile.stuck_subtasks.filter(({ id }) => remedies.some(({ subjects }) => subjects.includes(id)));
  const actions = html`
    <${Remedies} remedies=${remedies} />
    ${named.map(
      (task) => html`
        <${TaskLink} task=${task} />
      `,
    )}
  `;
  return html`
    <${Notice} tone=${severity === "warning" ? "warning" : "danger"} actions=${actions}>${capital(plain)}<//>
  `;
}
