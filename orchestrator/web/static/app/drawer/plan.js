// A plan that has been applied: its graph, or the rewrite that it made.
import { html, icons } from "../../vendor/ui.js";
import { act, ask } from "../actions.js";
import { request, taskPath } from "../api.js";
import { unmasked } from "../format.js";
import { refresh } from "../live.js";
import { go } from "../route.js";
import { Progress } from "../ui/badges.js";
import { confirm } from "../ui/confirm.js";
import { Button, Notice, Section } from "../ui/controls.js";
import { toastError } from "../ui/toasts.js";
import { Markdown } from "./markdown.js";
import { isBeingPlanned } from "./attention.js";
import { Reply } from "./editing.js";
import { PlanGraph } from "./graph.js";

async function undo(task) {
  const text = "Your own words return, unfinished subtasks are cancelled, and the card is held in triage.";
  if ((await confirm("Undo this plan?", { text, action: "Undo" })) === null) return;
  try {
    await request("POST", taskPath(task.id, "/undo"), { body: {} });
    refresh();
  } catch (error) {
    if (error.answer?.code !== "work_has_started") return toastError(error);
    const why = `${error.answer.plain} If you go on, what runs is stopped, and what is finished is kept.`;
    if ((await confirm("Undo it all the same?", { text: why, action: "Stop and undo" })) !== null)
      await act(task.id, "undo", { force: true });
  }
}

export const Undo = ({ task }) => html`
  <${Button} quiet icon=${icons.Undo2} onClick=${() => undo(task)}>Undo<//>
`;

export const Notes = ({ notes }) =>
  notes.map(
    (note) => html`
      <${Notice} tone="warning slim">${note}<//>
    `,
  );

export function LivePlan({ card }) {
  const { task, tile } = card;
  const tools =
    tile.is_root &&
    html`
      ${
        tile.progress &&
        html`
          <${Progress} ...${tile.progress} />
        `
      }
      <${Undo} task=${task} />
    `;
  const canChange = tile.is_root && !["done", "archived", "running"].includes(task.status);
  return html`
    <${Section} title=${tile.is_root ? "Plan" : "Its place in the plan"} tools=${tools}>
      ${
        tile.is_root &&
        card.rationale &&
        html`
          <p class="muted wrap">${card.rationale}</p>
        `
      }
      <${PlanGraph}
        graph=${card.graph}
        current=${tile.is_root ? null : task.id}
        onOpen=${(node) => go({ task: node.id })}
      />
      ${
        tile.is_root &&
        html`
          <${Notes} notes=${card.notes} />
        `
      }
      ${
        canChange &&
        html`
          <${Reply}
            task=${task}
            name="replan"
            label="What should change in the unfinished part"
            action="Replan"
            icon=${icons.Workflow}
            mayBeEmpty
            disabled=${isBeingPlanned(card)}
            onSend=${() => ask(task, "replan")}
          />
        `
      }
    <//>
  `;
}

export function BeforeAndAfter({ before, after }) {
  const side = (label, { title, body }) => html`
    <div class="panel" role="group" aria-label=${label}>
      <span class="eyebrow">${label}</span>
      <strong dir="auto">${unmasked(title)}</strong>
      ${
        body &&
        html`
          <${Markdown} text=${body} />
        `
      }
    </div>
  `;
  return html`
    <div class="compare">${side("Before", before)}${side("After", after)}</div>
  `;
}
