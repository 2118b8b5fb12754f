// The list of a proposal's tasks, and the editor of one.
import { html, icons, useEffect, useRef } from "../../vendor/ui.js";
import { counted, unmasked } from "../format.js";
import { profiles } from "../state.js";
import { Assignee, Chip } from "../ui/badges.js";
import { Button, Checkbox, Form, Hint, Notice, ProfileSelect, Select, TextArea } from "../ui/controls.js";
import { FieldNotice, SaveOrDiscard } from "../ui/fields.js";
import { onEscape } from "./editing.js";
import { Markdown } from "./markdown.js";
import { epicsAbove, nameOf, under } from "./plan-tree.js";

export const newStep = (fields) => ({
  title: "",
  body: "",
  assignee: profiles.value[0],
  needs: [],
  risk: "",
  reason: "",
  ...fields,
});

// `draft` is what useStepDraft gives. With `brief`, the tasks' bodies are shown elsewhere.
export function Steps({ tasks, nodes, draft, brief, isLocked, onSave, onRemove }) {
  const editor = html`
    <${StepEditor} draft=${draft} nodes=${nodes} onSave=${onSave} />
  `;
  function row(step) {
    const [name, parts] = [nameOf(nodes, step.key), under(nodes, step.key).length];
    return html`
      <${Step} step=${step} nodes=${nodes} brief=${brief}>
        <${Button}
          quiet
          icon=${icons.Pencil}
          label="Edit ${name}"
          disabled=${isLocked}
          onClick=${() => draft.open(step)}
        />
        <${Button}
          quiet
          icon=${icons.Trash2}
          label="Remove ${name}${parts ? " and its tasks" : ""}"
          disabled=${isLocked || tasks.length === 1 + parts}
          onClick=${() => onRemove(step)}
        />
      <//>
    `;
  }
  const add = html`
    <${Button} quiet icon=${icons.Plus} disabled=${isLocked} onClick=${() => draft.open(newStep())}>Add a task<//>
  `;
  return html`
    <ol class="panel rows steps">
      ${tasks.map(
        (step) => html`
          <li key=${step.key} style=${{ "--level": epicsAbove(nodes, step.key).length }}>
            ${step === draft.stored ? editor : row(step)}
          </li>
        `,
      )}
      <li>${draft.step && !draft.stored ? editor : add}</li>
    </ol>
  `;
}

function Step({ step, nodes, brief, children }) {
  const waits = nodes.filter(({ id }) => step.needs.includes(id)).map(({ id }) => nameOf(nodes, id));
  const parts = nodes.filter(({ part_of }) => part_of === step.key).length;
  const epic = nodes.find(({ id }) => id === step.part_of);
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

function StepEditor({ draft, nodes, onSave }) {
  const { step } = draft;
  const set = (name) => (value) => draft.type({ ...step, [name]: value });
  const own = [step.key, ...under(nodes, step.key)];
  const epics = nodes.filter(({ id }) => !own.includes(id) && nodes.some(({ part_of }) => part_of === id));
  // An epic waits for its tasks, so neither can also need the other.
  const line = [...own, step.part_of, ...epicsAbove(nodes, step.part_of).map(({ id }) => id)];
  const candidates = nodes.filter(({ id }) => !line.includes(id));
  const needs = step.needs.filter((key) => candidates.some(({ id }) => id === key));
  const theirs = draft.isOutdated
    ? html`
        <${Step} step=${draft.stored} nodes=${nodes} />
      `
    : null;
  const form = useRef();
  useEffect(() => void form.current.scrollIntoView({ block: "center" }), []);
  return html`
    <div ref=${form}>
      <${Form}
        class="stack"
        aria-label="Edit the task"
        onSubmit=${() => onSave({ ...step, needs })}
        onCancel=${onEscape(draft.isChanged, draft.close)}
      >
        <${FieldNotice} theirs=${theirs} />
        <${Notice} tone="warning slim">
          ${draft.isGone && "The task that you were editing is no longer in the plan. Saving adds yours."}
        <//>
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
                options=${[["", "The card itself"], ...epics.map(({ id }) => [id, nameOf(nodes, id)])]}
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
                ({ id }) => html`
                  <${Checkbox}
                    checked=${needs.includes(id)}
                    onToggle=${(on) => set("needs")(on ? [...needs, id] : needs.filter((key) => key !== id))}
                  >
                    ${nameOf(nodes, id)}
                  <//>
                `,
              )}
            </fieldset>
          `
        }
        <div class="row end">
          <${SaveOrDiscard} theirs=${theirs} discard=${draft.close} />
        </div>
      <//>
    </div>
  `;
}
