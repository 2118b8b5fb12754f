// The top of the drawer: what is happening to the card, and what a person can do about it.
import { html, icons, useState } from "../../vendor/ui.js";
import { act, ask, change, move, send } from "../actions.js";
import { Countdown } from "../board/card.js";
import { ReviewFirst } from "../board/idea.js";
import { capital, span } from "../format.js";
import { go } from "../route.js";
import { asking, now, automation, reviewFirst } from "../state.js";
import { NEEDS, TaskLink } from "../ui/badges.js";
import { Button, Message, Notice } from "../ui/controls.js";
import { showTab } from "./activity.js";
import { Reply, hasUnsavedEdit } from "./editing.js";

const TOLD_BY_THE_NEED = ["stuck_in_triage", "limit_reached", "needs_approval"];

export const isBeingPlanned = (card) => card.tile.is_being_planned || Boolean(asking.value[card.task.id]);

export function Attention({ card }) {
  const { task, tile } = card;
  if (isBeingPlanned(card))
    return html`
      <${Planning} card=${card} />
    `;
  const isEditing = hasUnsavedEdit(task);
  const diagnostics = card.diagnostics.filter((one) => !(card.need && TOLD_BY_THE_NEED.includes(one.kind)));
  return html`
    ${
      card.need &&
      html`
        <${Need} card=${card} />
      `
    }
    ${diagnostics.map(
      (one) => html`
        <${Diagnostic} task=${tile} ...${one} />
      `,
    )}
    ${
      tile.held_by &&
      html`
        <${Notice}
          icon=${icons.Pause}
          actions=${html`
            <${Button} onClick=${() => act(tile.held_by, "resume")}>Release<//>
          `}
        >
          ${tile.held_by === task.id ? "It is held" : "Its whole plan is held"}, so automation leaves it alone.
        <//>
      `
    }
    ${
      !card.need &&
      !tile.held_by &&
      html`
        <${Waits} card=${card} />
      `
    }
    ${
      task.status === "triage" &&
      !card.proposal &&
      html`
        <div class="row">
          <${Button}
            primary
            icon=${icons.Workflow}
            disabled=${isEditing}
            onClick=${() => ask(task, "decompose", { preview: reviewFirst.value })}
          >
            Decompose
          <//>
          <${ReviewFirst} />
          <${Button} icon=${icons.Sparkles} disabled=${isEditing} onClick=${() => ask(task, "specify")}>Specify<//>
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
      `
    }
  `;
}

function Planning({ card }) {
  const [began] = useState(now.peek());
  const verb = { specify: "Writing the spec", revise: "Revising the plan", replan: "Replanning" }[
    asking.value[card.task.id]
  ];
  return html`
    <${Notice} tone="accent" icon=${icons.LoaderCircle} title="${verb ?? "Planning"}…">
      ${capital(card.job?.status ?? `asking ${automation.value?.model.label ?? "the model"}`)}
      <span aria-hidden="true">· ${span(now.value - began)}</span>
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

function Need({ card: { task, tile, need } }) {
  if (["proposal", "suggestion"].includes(need.kind)) return null;
  const { icon, tone, badge } = NEEDS[need.kind];
  const isBlocked = task.status === "blocked";
  const answer = async (body) => {
    const saved = await act(task.id, "comments", { body });
    if (saved) ask(task, "decompose", { preview: reviewFirst.value });
    return saved;
  };
  const actions = [
    need.kind === "question" &&
      html`
        <${Reply}
          task=${task}
          name="answer"
          label="Your answers"
          action="Answer and plan"
          primary
          isLong=${need.text.includes("\n")}
          onSend=${answer}
        />
      `,
    isBlocked &&
      html`
        <${Reply}
          task=${task}
          name="unblock"
          label="A note for the next attempt"
          action=${need.kind === "review" ? "Send back" : "Unblock"}
          mayBeEmpty
          onSend=${(reason) => act(task.id, "unblock", { reason })}
        />
      `,
    need.kind === "review" &&
      html`
        <${Button} primary onClick=${() => move([tile], "done")}>Accept<//>
      `,
    need.kind === "failure" &&
      !isBlocked &&
      task.status === "triage" &&
      html`
        <${Button} onClick=${() => act(task.id, "retry")}>Let automation try again<//>
      `,
  ].filter(Boolean);
  const title =
    { question: "The planner asks", failure: isBlocked ? "The work failed" : "Planning failed" }[need.kind] ?? badge;
  return html`
    <${Notice} tone=${tone} icon=${icon} title=${title} actions=${actions.length > 0 && actions}>
      <${Message} text=${capital(need.text)} />
    <//>
  `;
}

const focus = (selector) => document.querySelector(`.drawer ${selector}`).focus();
const REMEDIES = {
  log: ["Read the log", () => showTab("Log")],
  reassign: ["Reassign", () => focus("[name=assignee]")],
  edit: ["Edit", () => document.querySelector(".drawer [title='Edit the description']")?.click()],
  mend: ["Keep it as shown", (_, [id]) => act(id, "mend")],
  "profile show": ["Open the profiles", () => go({ view: "settings", task: null })],
  unblock: ["Unblock", (_, [id]) => act(id, "unblock")],
  retry: ["Try again", (_, [id]) => act(id, "retry")],
  hold: ["Hold", (_, [id]) => change(id, { held: true })],
  archive: ["Archive", (task) => move([task], "archived")],
  decompose: ["Plan it now", (task) => ask(task, "decompose", { preview: reviewFirst.value })],
  replan: ["Plan around it", (task) => ask(task, "replan")],
  unlink: [
    "Stop waiting for it",
    (_, [parent, child]) => send("DELETE", "/links", null, { parent_id: parent, child_id: child }),
  ],
};

function Diagnostic({ task, severity, message, remedies }) {
  // The notice of the hold has the button that ends it.
  const others = remedies.filter(({ verb }) => !["resume", "release"].includes(verb));
  const actions = others.map(({ verb, subjects, rest }) => {
    const [label, run] = rest.startsWith("--summary")
      ? ["Edit the summary", () => focus("[name=summary]")]
      : (REMEDIES[rest === "--mend" ? "mend" : verb] ?? []);
    return label
      ? html`
          <${Button} onClick=${() => run(task, subjects)}>${label}<//>
        `
      : html`
          <span>${capital(rest)}.</span>
        `;
  });
  return html`
    <${Notice} tone=${severity === "warning" ? "warning" : "danger"} actions=${actions}>${capital(message)}<//>
  `;
}
