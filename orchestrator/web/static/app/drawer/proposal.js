// A plan that waits for a person. Each edit is saved as a new revision, so that Approve commits what is on screen.
import { html, icons, useEffect, useRef, useState } from "../../vendor/ui.js";
import { act, ask } from "../actions.js";
import { request, taskPath } from "../api.js";
import { counted, unmasked } from "../format.js";
import { refresh } from "../live.js";
import { profiles } from "../state.js";
import { Assignee, Chip } from "../ui/badges.js";
import {
  Button,
  Checkbox,
  Form,
  Hint,
  Notice,
  ProfileSelect,
  Section,
  Select,
  TextArea,
  Warnings,
} from "../ui/controls.js";
import { FieldNotice, SaveOrDiscard } from "../ui/fields.js";
import { toast } from "../ui/toasts.js";
import { Markdown } from "./markdown.js";
import { isBeingPlanned } from "./attention.js";
import { Reply } from "./editing.js";
import { PlanGraph } from "./graph.js";
import { BeforeAndAfter } from "./plan.js";
import { useStepDraft } from "./step-draft.js";

// A revision that arrives under the pointer must not take a click that was meant for the last one.
const SETTLE_MS = 600;
// As feedback, so that the model is shown the proposal with any edits by hand.
const UP_TO_DATE =
  "The card has changed since this was proposed. Change only what that calls for, and keep the rest as it is.";

// The ids of the epics above a node, nearest first.
function epicsAbove(nodes, id) {
  const epic = nodes.find((node) => node.id === id)?.part_of;
  return epic ? [epic, ...epicsAbove(nodes, epic)] : [];
}
const under = (nodes, id) => nodes.filter((node) => epicsAbove(nodes, node.id).includes(id)).map((node) => node.id);

// The server names the tasks of a cycle by their keys, which the page never shows.
function withTitles(message, nodes) {
  const cycle = message.match(/dependency cycle: (.*?)(?:;|\.?$)/)?.[1].split(" needs ");
  const title = (key) => `“${nodes.find(({ id }) => id.toLowerCase() === key)?.title ?? key}”`;
  return cycle ? `These would wait for each other: ${[...new Set(cycle)].map(title).join(", ")}.` : message;
}

export function Proposal({ card }) {
  const { task, proposal } = card;
  const { revision, tasks, graph } = proposal;
  const others = graph?.nodes.slice(0, -1) ?? tasks.map(({ key, title, part_of }) => ({ id: key, title, part_of }));
  const { editing, stored, isGone, isOutdated, open, type, close, saved } = useStepDraft(task, proposal, others);
  const busy = isBeingPlanned(card);
  // The revision that our own edit makes. Until it is on screen, the next edit would start from the old one.
  const [own, setOwn] = useState(null);
  const shownAt = useRef({ revision, at: 0 }).current;
  if (shownAt.revision !== revision) Object.assign(shownAt, { revision, at: own === revision ? 0 : performance.now() });

  async function save(steps) {
    setOwn(revision + 1);
    try {
      // Every field goes back, also one that this page does not show.
      const body = { revision, plan: { rationale: proposal.rationale, tasks: steps } };
      return await request("PUT", taskPath(task.id, "/proposal"), { body });
    } catch (error) {
      setOwn(null);
      toast(withTitles(error.message, [...steps.map(({ key, title }) => ({ id: key, title })), ...others]), {
        failed: true,
      });
      return null;
    } finally {
      refresh();
    }
  }
  async function saveStep(step) {
    // The model's reason was for the assignee that it chose.
    const edited = {
      ...step,
      body: step.body.trim() ? step.body : step.title,
      reason: stored?.assignee === step.assignee ? step.reason : "",
    };
    if (await save(stored ? tasks.map((one) => (one === stored ? edited : one)) : [...tasks, edited])) saved();
  }
  const restore = () => act(task.id, "restore", { revision });
  const reject = async () =>
    (await act(task.id, "reject", { revision })) && toast("Rejected the proposal.", { undo: restore });
  // An epic takes its tasks with it. What waited for any of them now waits for what they waited for.
  async function remove(step) {
    const gone = [step.key, ...under(others, step.key)];
    const needsOf = (key) => (gone.includes(key) ? tasks.find((one) => one.key === key).needs.flatMap(needsOf) : key);
    const left = tasks.filter(({ key }) => !gone.includes(key));
    const rest = left.map((one) => ({ ...one, needs: [...new Set(one.needs.flatMap(needsOf))] }));
    if (await save(rest)) toast(`Removed “${step.title}”.`, { undo: restore });
  }
  const add = () =>
    open({
      title: "",
      body: "",
      assignee: profiles.value[0],
      needs: [],
      risk: "",
      reason: "",
    });
  const approve = () => performance.now() - shownAt.at > SETTLE_MS && act(task.id, "approve", { revision });

  const theirs = isOutdated
    ? html`
        <${Step} step=${stored} others=${others} />
      `
    : null;
  const editor =
    editing &&
    html`
      <${StepEditor}
        step=${editing}
        theirs=${theirs}
        others=${others}
        isGone=${isGone}
        onChange=${type}
        onClose=${close}
        onSave=${saveStep}
      />
    `;
  const isRewrite = tasks.length === 1 && proposal.verb !== "replan";
  const isLocked = busy || proposal.is_stale || Boolean(editing) || own > revision;
  return html`
    <${Section}
      title=${proposal.verb === "replan" ? "Proposed change to the plan" : "Proposed plan"}
      tools=${html`
        <span class="muted">Revision ${revision} by ${proposal.model}</span>
      `}
    >
      ${
        proposal.is_stale &&
        html`
          <${Notice}
            tone="warning"
            title="The card has changed since this was proposed"
            actions=${html`
              <${Button} primary disabled=${busy} onClick=${() => ask(task, "revise", { feedback: UP_TO_DATE })}>
                Plan again
              <//>
              <${Button} disabled=${busy} onClick=${restore}>Keep this plan<//>
            `}
          >
            Have the planner bring it up to date, or keep it as it is. Then you can approve it.
          <//>
        `
      }
      <${Hint}>${card.similar_plans?.text}<//>
      <${Hint} wrap>${proposal.rationale}<//>
      ${
        isRewrite
          ? html`
              <${BeforeAndAfter} before=${task} after=${tasks[0]} />
            `
          : graph &&
            html`
              <${PlanGraph}
                graph=${graph}
                current=${editing?.key}
                onOpen=${(node) => isLocked || open(tasks.find(({ key }) => key === node.id))}
              />
            `
      }
      <ol class="panel rows steps">
        ${tasks.map(
          (step) => html`
            <li key=${step.key} style=${{ "--level": epicsAbove(others, step.key).length }}>
              ${
                editing?.key === step.key
                  ? editor
                  : html`
                      <${Step} step=${step} others=${others} brief=${isRewrite}>
                        <${Button}
                          quiet
                          icon=${icons.Pencil}
                          label="Edit ${step.title}"
                          disabled=${isLocked}
                          onClick=${() => open(step)}
                        />
                        <${Button}
                          quiet
                          icon=${icons.Trash2}
                          label="Remove ${step.title}${under(others, step.key).length ? " and its tasks" : ""}"
                          disabled=${isLocked || tasks.length === 1 + under(others, step.key).length}
                          onClick=${() => remove(step)}
                        />
                      <//>
                    `
              }
            </li>
          `,
        )}
        <li>
          ${
            editing && !stored
              ? editor
              : html`
                  <${Button} quiet icon=${icons.Plus} disabled=${isLocked} onClick=${add}>Add a task<//>
                `
          }
        </li>
      </ol>
      <${Warnings} texts=${proposal.notes} />
      ${
        proposal.changes?.length > 0 &&
        html`
          <details open=${proposal.model !== "a person"}>
            <summary>What changed</summary>
            <pre class="plain changes">
${proposal.changes.map(
                (line) => html`
                  <span data-sign=${line.trim()[0]}>${line}${"\n"}</span>
                `,
              )}</pre>
          </details>
        `
      }
      <${Reply}
        task=${task}
        name="revise"
        label="Tell the planner what to change"
        action="Revise"
        icon=${icons.Sparkles}
        disabled=${busy}
        onSend=${() => ask(task, "revise")}
      />
      <div class="decision">
        <span class="muted grow">
          ${editing ? "Save or discard your edit first." : `It waits because ${proposal.waits_because}.`}
        </span>
        <${Button} disabled=${busy} onClick=${reject}>Reject<//>
        <${Button} primary icon=${icons.Check} disabled=${isLocked} onClick=${approve}>
          Approve${tasks.length > 1 && ` ${counted(tasks.length, "task")}`}
        <//>
      </div>
    <//>
  `;
}

function Step({ step, others, brief, children }) {
  const waits = others.filter(({ id }) => step.needs.includes(id)).map(({ title }) => title);
  const parts = others.filter(({ part_of }) => part_of === step.key).length;
  const epic = others.find(({ id }) => id === step.part_of);
  const remarks = [
    epic && `Part of ${epic.title}`,
    waits.length > 0 && `Waits for ${waits.join(", ")}`,
    step.reason && `Why ${step.assignee}: ${step.reason}`,
  ];
  return html`
    <div class="step-head">
      <strong class="grow" dir="auto">${unmasked(step.title)}</strong>
      <${Chip} icon=${icons.Workflow}>${parts > 0 && `Epic of ${counted(parts, "task")}`}<//>
      <${Chip} tone="danger" icon=${icons.TriangleAlert}>${step.risk?.replaceAll("_", " ")}<//>
      <${Assignee} name=${step.assignee} />
      <${Hint}>${!step.assignee && "Unassigned"}<//>
      ${children}
    </div>
    <${Markdown} text=${!brief && step.body} />
    ${remarks.map(
      (text) => html`
        <${Hint}>${text}<//>
      `,
    )}
  `;
}

function StepEditor({ step, theirs, isGone, others, onChange, onClose, onSave }) {
  const set = (name) => (value) => onChange({ ...step, [name]: value });
  const own = [step.key, ...under(others, step.key)];
  const epics = others.filter(({ id }) => !own.includes(id) && others.some(({ part_of }) => part_of === id));
  // An epic waits for its tasks, so neither can also need the other.
  const line = [...own, step.part_of, ...epicsAbove(others, step.part_of)];
  const candidates = others.filter(({ id }) => !line.includes(id));
  const needs = step.needs.filter((key) => candidates.some(({ id }) => id === key));
  const form = useRef();
  useEffect(() => void form.current.scrollIntoView({ block: "center" }), []);
  return html`
    <div ref=${form}>
      <${Form} class="stack" aria-label="Edit the task" onSubmit=${() => onSave({ ...step, needs })}>
        <${FieldNotice} theirs=${theirs} />
        ${
          isGone &&
          html`
            <${Notice} tone="warning slim">
              The task that you were editing is no longer in the plan. Saving adds yours.
            <//>
          `
        }
        <label class="field">
          Title
          <${TextArea} takesFocus enterSubmits=${!theirs} required value=${step.title} onText=${set("title")} />
        </label>
        <label class="field">
          What to do
          <${TextArea} value=${step.body} onText=${set("body")} />
        </label>
        <label class="field">
          Assignee
          <${ProfileSelect}
            none=${step.assignee ? null : "Unassigned"}
            value=${step.assignee}
            onChoose=${set("assignee")}
          />
        </label>
        ${
          epics.length > 0 &&
          html`
            <label class="field">
              Part of
              <${Select}
                options=${[["", "The card itself"], ...epics.map(({ id, title }) => [id, title])]}
                value=${step.part_of}
                onChoose=${set("part_of")}
              />
            </label>
          `
        }
        ${
          candidates.length > 0 &&
          html`
            <fieldset class="field">
              <legend>Waits for</legend>
              ${candidates.map(
                ({ id, title }) => html`
                  <${Checkbox}
                    checked=${needs.includes(id)}
                    onToggle=${(on) => set("needs")(on ? [...needs, id] : needs.filter((key) => key !== id))}
                  >
                    ${title}
                  <//>
                `,
              )}
            </fieldset>
          `
        }
        <div class="row end">
          <${SaveOrDiscard} theirs=${theirs} discard=${onClose} />
        </div>
      <//>
    </div>
  `;
}
