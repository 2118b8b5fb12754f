// A plan that has been applied: its graph, or the rewrite that it made.
import { html, icons } from "../../vendor/ui.js";
import { act, ask, change, createCard, send } from "../actions.js";
import { request, taskPath } from "../api.js";
import { unmasked } from "../format.js";
import { refresh } from "../live.js";
import { go } from "../route.js";
import { Progress } from "../ui/badges.js";
import { agrees, confirm } from "../ui/confirm.js";
import { Button, Hint, Section, Warnings } from "../ui/controls.js";
import { toast, toastError } from "../ui/toasts.js";
import { Markdown } from "./markdown.js";
import { isBeingPlanned } from "./attention.js";
import { Reply } from "./editing.js";
import { PlanGraph } from "./graph.js";
import { nodesOf } from "./plan-tree.js";
import { GiveTo, Requirements, taskFor, withQuote } from "./requirements.js";

// What an undo is refused for, what going on would do, and the button for that.
const LOSSES = {
  work_has_started: ["what runs is stopped, and what is finished is kept", "Stop and undo"],
  edited_since: ["your edit is kept only in the card's History", "Undo"],
};
const NOT_STARTED = ["triage", "todo", "ready", "blocked"];

async function undo(task) {
  const text = "Your own words return, unfinished subtasks are cancelled, and the card is held in triage.";
  if (!(await agrees("Undo this plan?", text, "Undo"))) return;
  try {
    await request("POST", taskPath(task.id, "/undo"), { body: {} });
    refresh();
  } catch (error) {
    const [loss, action] = LOSSES[error.answer?.code] ?? [];
    if (!loss) return toastError(error);
    const why = `${error.answer.plain} If you go on, ${loss}.`;
    if (await agrees("Undo it all the same?", why, action)) await act(task.id, "undo", { force: true });
  }
}

export const Undo = ({ task }) => html`
  <${Button} quiet icon=${icons.Undo2} onClick=${() => undo(task)}>Undo<//>
`;

const openNode = (node) => go({ task: node.id });

export function PlaceInPlan({ card: { task, tile, graph } }) {
  if (tile.is_root || !graph) return null;
  return html`
    <${Section} title="Its place in the plan"><${PlanGraph} graph=${graph} current=${task.id} onOpen=${openNode} /><//>
  `;
}

async function give(gap, id) {
  const task = (await send("GET", taskPath(id)))?.task;
  if (!task) return;
  const [before, after] = [task.body ?? "", withQuote(task.body, gap)];
  const replace = (old, body) => change(id, { body, based_on: { body: old } });
  if (await replace(before, after))
    toast(`Gave it to “${task.title}”.`, { task: id, undo: () => replace(after, before) });
}

function GapActions({ card: { task, graph }, gap }) {
  const add = () =>
    confirm("Add a task for this requirement?", {
      text: `${unmasked(gap.text)}\nThe task joins the plan, and an agent may start on it at once.`,
      field: "What to do (optional)",
      action: "Add the task",
      draft: `${task.id}:gap:${gap.id}`,
      send: (words) => createCard({ ...taskFor(gap, words), part_of: task.id }),
    });
  const among = graph.nodes.filter(({ id, status }) => id !== task.id && NOT_STARTED.includes(status));
  return html`
    <${Button} icon=${icons.Plus} onClick=${add}>New task<//>
    <${GiveTo} nodes=${nodesOf({ graph })} among=${among.map(({ id }) => id)} onChoose=${(id) => give(gap, id)} />
  `;
}

export function LivePlan({ card }) {
  const { task, tile } = card;
  const tools = html`
    <${Progress} ...${tile.progress} />
    <${Undo} task=${task} />
  `;
  const canChange = !["done", "archived", "running"].includes(task.status);
  const gapActions = (gap) =>
    canChange &&
    html`
      <${GapActions} card=${card} gap=${gap} />
    `;
  return html`
    <${Section} title="Plan" tools=${tools}>
      <${Hint} wrap>${card.rationale}<//>
      <${Requirements} requirements=${card.requirements} actions=${gapActions} />
      <${PlanGraph} graph=${card.graph} onOpen=${openNode} />
      <${Warnings} texts=${card.notes} />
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
      <${Markdown} text=${body} />
    </div>
  `;
  return html`
    <div class="compare">${side("Before", before)}${side("After", after)}</div>
  `;
}
