import { html, icons, useState } from "../../vendor/ui.js";
import { ask, createCard } from "../actions.js";
import { draftOf, useDraft } from "../draft.js";
import { counted, titleAndBody, unmasked } from "../format.js";
import { go } from "../route.js";
import { filters, reviewFirst } from "../state.js";
import { Button, Checkbox, Form, Icon, TextArea } from "../ui/controls.js";
import { FileButton, checkFile, useDrop } from "../ui/files.js";
import { toast } from "../ui/toasts.js";
import { projectName } from "./project.js";

const MOST_MEGABYTES = 1;

async function documentOf(file) {
  const key = await checkFile(file, MOST_MEGABYTES);
  const decode = (bytes) => new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  const text = await file
    .arrayBuffer()
    .then(decode)
    .catch(() => null);
  if (text === null || text.includes("\0") || text.startsWith("%PDF-"))
    throw new Error(`${file.name} is not a text file. Save it as Markdown or plain text, in UTF-8.`);
  if (key.test(text)) throw new Error(`${file.name} holds a key or a certificate.`);
  if (!text.trim()) throw new Error(`${file.name} is empty.`);
  return { name: file.name, text };
}

// What was typed comes first. With nothing typed, the title is the first document's heading, or else its name.
function cardOf(idea, documents) {
  const [first] = documents;
  const { title, body } = titleAndBody(idea?.trim() || (first.text.match(/^\s*# +(.*\S)/)?.[1] ?? first.name));
  const texts = documents.map(({ name, text }) => (documents.length > 1 ? `# ${name}\n\n${text}` : text));
  return { title, body: [body, ...texts].filter(Boolean).join("\n\n") || null, document: first?.name };
}

export function IdeaBox() {
  const [idea, setIdea, clear] = useDraft("idea");
  const [attached, setAttached] = useDraft("idea-documents");
  const documents = attached ?? [];
  const [fresh, setFresh] = useState(false);
  const current = () => draftOf("idea-documents").words.peek() ?? [];
  function detach(gone) {
    const kept = current().filter((one) => !gone.includes(one));
    setAttached(kept.length ? kept : null);
  }
  async function attach(files) {
    for (const file of files) {
      try {
        const added = await documentOf(file);
        setAttached([...current().filter((one) => one.name !== added.name || one.text !== added.text), added]);
      } catch (error) {
        toast(error.message, { failed: true });
      }
    }
    document.getElementById("idea")?.focus();
  }
  const [isOver, dropHandlers] = useDrop(attach);
  // The card is saved before any model is asked, so that no failure loses the idea.
  async function save() {
    const preview = reviewFirst.value;
    if (!idea?.trim() && !documents.length) return document.getElementById("idea").focus();
    const card = {
      ...cardOf(idea, documents),
      tenant: filters.value.tenant || null,
      triage: true,
      grace: true,
      preview,
      fresh: fresh && documents.length > 0,
    };
    const made = await createCard(card);
    if (!made) return;
    clear(idea);
    detach(documents);
    setFresh(false);
    return made;
  }
  async function plan() {
    const { task, next } = (await save()) ?? {};
    if (!task) return;
    go({ task: task.id });
    if (next) ask(task, next, { preview: reviewFirst.value });
  }
  return html`
    <${Form} class="idea ${isOver ? "over" : ""}" onSubmit=${plan} ...${dropHandlers}>
      <span class="accent-text"><${Icon} of=${icons.Sparkles} size=${16} /></span>
      <${TextArea}
        id="idea"
        aria-label="Idea"
        placeholder="Drop an idea or a document${projectName() ? ` for ${projectName()}` : ", and get a plan"}…"
        enterSubmits
        value=${idea}
        onText=${setIdea}
      />
      <div class="row">
        <${FileButton} quiet multiple icon=${icons.Paperclip} label="Attach a document" onFiles=${attach} />
        <${ReviewFirst} />
        ${
          documents.length > 0 &&
          html`
            <${Checkbox} checked=${fresh} onToggle=${setFresh}>Plan from scratch<//>
          `
        }
        <${Button} onClick=${save}>Add to triage<//>
        <${Button} primary type="submit">Plan it<//>
      </div>
      ${
        documents.length > 0 &&
        html`
          <ul class="documents" aria-label="Documents">
            ${documents.map(
              (one) => html`
                <li class="panel">
                  <${Icon} of=${icons.FileText} />
                  <span class="clip">${unmasked(one.name)}</span>
                  <span class="muted">${counted(one.text.trim().split(/\s+/).length, "word")}</span>
                  <${Button} quiet icon=${icons.X} label="Remove ${one.name}" onClick=${() => detach([one])} />
                </li>
              `,
            )}
          </ul>
        `
      }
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
