import { html, icons } from "../../vendor/ui.js";
import { change } from "../actions.js";
import { draftOf, isRewritten, useDraft, useGrace, useRewrite } from "../draft.js";
import { unmasked } from "../format.js";
import { Button, Form, Notice, TextArea } from "../ui/controls.js";

export function useEdit(task, field) {
  const current = task[field] ?? "";
  const edit = useRewrite(`${task.id}:${field}`, current);
  const isOpen = Boolean(edit.draft);
  useGrace(task, isOpen);
  return {
    ...edit,
    isOpen,
    open: () => edit.type(current),
    async save() {
      // By now the newer text, if there is one, has been on screen.
      if (await change(task.id, { [field]: edit.text, based_on: { [field]: current } })) edit.saved();
    },
  };
}

export const hasUnsavedEdit = (task) =>
  ["title", "body"].some((field) => isRewritten(draftOf(`${task.id}:${field}`).words.value));

export const Theirs = ({ theirs }) =>
  theirs !== null &&
  html`
    <${Notice} tone="warning" title="This was changed while you were editing. It now reads:">${theirs}<//>
  `;

export const SaveOrDiscard = ({ theirs, discard }) => html`
  <${Button} quiet onClick=${discard}>Discard<//>
  <${Button} primary type="submit">${theirs === null ? "Save" : "Replace it with mine"}<//>
`;

export function Editor({ edit, label, ...rest }) {
  return html`
    <${Form} class="stack" onSubmit=${edit.save} onCancel=${!isRewritten(edit.draft) && edit.discard}>
      <${Theirs} ...${edit} />
      <${TextArea} aria-label=${label} takesFocus value=${edit.text} onText=${edit.type} ...${rest} />
      <div class="row end"><${SaveOrDiscard} ...${edit} /></div>
    <//>
  `;
}

const PASSING = {
  step: "edit of a proposed task",
  revise: "words to the planner",
  replan: "words to the planner",
  answer: "answers",
  unblock: "note",
  done: "summary",
  blocked: "reason",
};

// Words whose box has gone, because the card moved on or the request failed.
export function Unsent({ task }) {
  return Object.entries(PASSING).map(([name, what]) => {
    const { words, boxes, save } = draftOf(`${task.id}:${name}`);
    if (!words.value || boxes.value) return null;
    const discard = html`
      <${Button} onClick=${() => save(null)}>Discard<//>
    `;
    return html`
      <${Notice} icon=${icons.Pencil} title="Your unsent ${what}" actions=${discard}>
        ${name === "step" ? `${words.value.title}\n${words.value.body}` : words.value}
      <//>
    `;
  });
}

export function Title({ task }) {
  const edit = useEdit(task, "title");
  if (edit.isOpen)
    return html`
      <${Editor} edit=${edit} label="Title" class="title" enterSubmits=${edit.theirs === null} />
    `;
  return html`
    <h1 class="title" dir="auto"><button title="Rename" onClick=${edit.open}>${unmasked(task.title)}</button></h1>
  `;
}

// One box and one button, whose words are kept until they have been taken.
export function Reply({ task, name, label, action, icon, primary, mayBeEmpty, isLong, disabled, onSend }) {
  const [text, setText, clear] = useDraft(`${task.id}:${name}`);
  useGrace(task, Boolean(text) && name === "comment");
  async function submit() {
    if (!disabled && (mayBeEmpty || text?.trim()) && (await onSend(text ?? ""))) clear(text);
  }
  return html`
    <${Form} class="reply" onSubmit=${submit}>
      <${TextArea}
        aria-label=${label}
        placeholder="${label}…"
        enterSubmits=${!isLong && Boolean(text?.trim())}
        value=${text}
        onText=${setText}
      />
      <${Button} type="submit" icon=${icon} primary=${primary} disabled=${disabled}>${action}<//>
    <//>
  `;
}
