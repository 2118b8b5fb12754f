import { html, icons } from "../../vendor/ui.js";
import { ask, createCard } from "../actions.js";
import { useDraft } from "../draft.js";
import { titleAndBody } from "../format.js";
import { go } from "../route.js";
import { filters, reviewFirst } from "../state.js";
import { Button, Checkbox, Form, Icon, TextArea } from "../ui/controls.js";

export function IdeaBox() {
  const [idea, setIdea, clear] = useDraft("idea");
  // The card is saved before any model is asked, so that no failure loses the idea.
  async function save() {
    const preview = reviewFirst.value;
    if (!idea?.trim()) return document.getElementById("idea").focus();
    const card = { ...titleAndBody(idea), tenant: filters.value.tenant || null, triage: true, grace: true, preview };
    const made = await createCard(card);
    if (made) clear(idea);
    return made?.task;
  }
  async function plan() {
    const task = await save();
    if (!task) return;
    go({ task: task.id });
    ask(task, "decompose", { preview: reviewFirst.value });
  }
  return html`
    <${Form} class="idea" onSubmit=${plan}>
      <span class="accent-text"><${Icon} of=${icons.Sparkles} size=${16} /></span>
      <${TextArea}
        id="idea"
        aria-label="Idea"
        placeholder="Drop a rough idea, and get a plan…"
        enterSubmits
        value=${idea}
        onText=${setIdea}
      />
      <div class="row">
        <${ReviewFirst} />
        <${Button} onClick=${save}>Add to triage<//>
        <${Button} primary type="submit">Plan it<//>
      </div>
    <//>
  `;
}

export function ReviewFirst() {
  return html`
    <${Checkbox} checked=${reviewFirst.value} onToggle=${(value) => (reviewFirst.value = value)}>
      Review the plan first
    <//>
  `;
}
