// The top of the drawer: what is happening to the card, and what a person can do about it.
import { html, icons, useEffect, useState } from "../../vendor/ui.js";
import { act, ask, change } from "../actions.js";
import { Countdown } from "../board/card.js";
import { capital, span } from "../format.js";
import { jobOf } from "../jobs.js";
import { Remedies, isPreviewed, plan } from "../remedies.js";
import { automation, completing, now, reviewFirst } from "../state.js";
import { TaskLink } from "../ui/badges.js";
import { Button, Checkbox, Notice } from "../ui/controls.js";
import { JobNotice, useShown } from "../ui/job.js";
import { Reply, hasUnsavedEdit } from "./editing.js";

const PLANNING = ["decompose", "specify", "revise", "replan"];

const planningJob = ({ task }) => [jobOf(task.id)].find((job) => PLANNING.includes(job?.kind));
export const isBeingPlanned = (card) => card.tile.is_being_planned || planningJob(card)?.state === "running";

// It stays in sight, since the button that began the work may be screens below.
const Pinned = ({ children }) => html`
  <div class="pinned">${children}</div>
`;

export function Attention({ card }) {
  const { task } = card;
  const job = planningJob(card);
  // The drawer itself shows a new plan, and most failures.
  useShown(job);
  const isUntold = job?.state === "failed" && job.problem.plain !== card.need?.text;
  if (isBeingPlanned(card))
    return html`
      <${Planning} card=${card} job=${job} />
    `;
  if (completing.value.includes(task.id))
    return html`
      <${Pinned}><${Checking} card=${card} /><//>
    `;
  return html`
    ${
      isUntold &&
      html`
        <${Pinned}><${JobNotice} job=${job} /><//>
      `
    }
    ${card.notices.map(
      (notice) => html`
        <${Told} card=${card} ...${notice} />
      `,
    )}
    ${
      task.status === "triage" &&
      !card.proposal &&
      html`
        <${PlanButtons} card=${card} />
      `
    }
  `;
}

function Told({ card, text, remedies, icon, tone, title, cards, reply }) {
  const actions = html`
    <${Remedies} remedies=${remedies} />
    ${cards.map(
      (task) => html`
        <${TaskLink} task=${task} />
      `,
    )}
    ${
      reply &&
      html`
        <${Answer} card=${card} isLong=${text.includes("\n")} ...${reply} />
      `
    }
  `;
  const hasActions = Boolean(remedies.length || cards.length || reply);
  return html`
    <${Notice} tone=${tone} icon=${icons[icon]} title=${title} actions=${hasActions && actions}>${capital(text)}<//>
  `;
}

function Answer({ card, then, label, action, isLong }) {
  const how =
    then === "unblock"
      ? { name: "unblock", mayBeEmpty: true, onSend: () => act(card.task.id, then) }
      : { name: "answer", primary: true, isLong, onSend: () => plan(card, then) };
  return html`
    <${Reply} task=${card.task} label=${label} action=${action} ...${how} />
  `;
}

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
      <${Countdown} tile=${tile} />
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

// Auto-decompose, or a command, is planning the card. The server has no job for that.
function PlannedElsewhere({ card: { task, outage } }) {
  const cancel = html`
    <${Button} onClick=${() => act(task.id, "cancel")}>Cancel<//>
  `;
  return html`
    <${Notice}
      tone=${outage ? "warning" : "accent"}
      icon=${icons.LoaderCircle}
      title=${outage ? "The model's provider is not answering" : "Planning…"}
      actions=${cancel}
    >
      ${outage ? `${capital(outage)}. Triago keeps trying` : `Asking ${automation.value?.model.label ?? "the model"}`}
      <${Elapsed} />
    <//>
  `;
}

function Planning({ card, job }) {
  const Progress = job?.state === "running" ? JobNotice : PlannedElsewhere;
  return html`
    <${Pinned}><${Progress} card=${card} job=${job} /><//>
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
