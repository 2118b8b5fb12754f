import { html, icons, useState } from "../../vendor/ui.js";
import { change, createCard } from "../actions.js";
import { useDraft } from "../draft.js";
import { titleAndBody, words } from "../format.js";
import { NOBODY, filters, reviewFirst } from "../state.js";
import { Button, Form, PrioritySelect, ProfileSelect, TextArea } from "../ui/controls.js";
import { TaskPicker } from "../ui/picker.js";

export function InlineCreate({ status, onClose }) {
  const [text, setText, clear] = useDraft(`new:${status}`);
  const [chosen, setChosen] = useDraft(`new:${status}:fields`);
  const [unpicked] = useDraft(`new:${status}:parent`);
  const [wasRefused, setRefused] = useState(false);
  const filtered = filters.value.assignee;
  const fields = { assignee: filtered === NOBODY ? "" : filtered, priority: 0, parent: null, skills: "", ...chosen };
  const set = (name) => (value) => setChosen({ ...chosen, [name]: value });
  async function create() {
    setRefused(Boolean(unpicked));
    if (!text?.trim() || unpicked) return;
    const { assignee, priority, parent, skills } = fields;
    // A task is born in triage, todo or ready. On its way to another column it is held, or a worker might take it.
    const isMoved = !["triage", "ready"].includes(status);
    const made = await createCard({
      ...titleAndBody(text),
      assignee,
      priority,
      skills: words(skills),
      parents: parent ? [parent.id] : [],
      tenant: filters.value.tenant || null,
      triage: status === "triage",
      grace: true,
      preview: status === "triage" && reviewFirst.value,
      hold: isMoved,
    });
    if (!made) return;
    clear(text);
    setChosen(null);
    onClose();
    if (status === "todo") await change(made.task.id, { status, held: false, stay: true });
    else if (isMoved && (await change(made.task.id, { status }))) await change(made.task.id, { held: false });
  }
  return html`
    <${Form} class="card creating" aria-label="New task" onSubmit=${create} onCancel=${onClose}>
      <${TextArea}
        aria-label="Title"
        placeholder=${status === "triage" ? "A rough idea" : "Title"}
        takesFocus
        enterSubmits
        value=${text}
        onText=${setText}
      />
      <${ProfileSelect} aria-label="Assignee" value=${fields.assignee} onChoose=${set("assignee")} />
      <${PrioritySelect} aria-label="Priority" value=${fields.priority} onChoose=${set("priority")} />
      ${
        fields.parent
          ? html`
              <${Button} icon=${icons.X} onClick=${() => set("parent")(null)}>
                <span class="clip">Waits for ${fields.parent.title}</span>
              <//>
            `
          : html`
              <${TaskPicker}
                label="Waits for"
                draft="new:${status}:parent"
                onPick=${({ id, title }) => set("parent")({ id, title })}
              />
            `
      }
      ${
        wasRefused &&
        unpicked &&
        html`
          <p class="danger-text" role="alert">Pick the task that it waits for, or clear that field.</p>
        `
      }
      <input
        aria-label="Skills"
        placeholder="Skills, with commas"
        value=${fields.skills}
        onInput=${(event) => set("skills")(event.target.value)}
      />
      <div class="row end">
        <${Button} quiet onClick=${onClose}>Cancel<//>
        <${Button} primary type="submit">Create<//>
      </div>
    <//>
  `;
}
