import { html, icons, useState } from "../../vendor/ui.js";
import { change, createCard } from "../actions.js";
import { useDraft } from "../draft.js";
import { titleAndBody, words } from "../format.js";
import { filters } from "../state.js";
import { Button, Form, PrioritySelect, ProfileSelect, TextArea } from "../ui/controls.js";
import { TaskPicker } from "../ui/picker.js";

export function InlineCreate({ status, onClose }) {
  const [text, setText, clear] = useDraft(`new:${status}`);
  const [fields, setFields] = useState({ assignee: filters.value.assignee, priority: 0, parent: null, skills: "" });
  const set = (name) => (value) => setFields({ ...fields, [name]: value });
  async function create() {
    if (!text?.trim()) return;
    const { assignee, priority, parent, skills } = fields;
    // A task is born in triage, todo or ready. On its way to another column it is held, or a worker might take it.
    const isMoved = !["triage", "ready"].includes(status) && !(status === "todo" && parent);
    const made = await createCard({
      ...titleAndBody(text),
      assignee,
      priority,
      skills: words(skills),
      parents: parent ? [parent.id] : [],
      tenant: filters.value.tenant || null,
      triage: status === "triage",
      grace: true,
      hold: isMoved,
    });
    if (!made) return;
    clear(text);
    onClose();
    if (isMoved && (await change(made.task.id, { status })) && status !== "todo")
      await change(made.task.id, { held: false });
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
              <${TaskPicker} label="Waits for" onPick=${set("parent")} />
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
