import { html, useState } from "../../vendor/ui.js";
import { change } from "../actions.js";
import { useDraft, useGrace } from "../draft.js";
import { unmasked } from "../format.js";
import { Button, Form, Notice, TextArea } from "../ui/controls.js";

// An edit remembers the text that it began from, so that it never erases a newer one unseen.
export function useEdit(task, field) {
  const [draft, setDraft] = useDraft(`${task.id}:${field}`);
  const [isOpen, setOpen] = useState(draft !== null);
  const current = task[field] ?? "";
  useGrace(task, isOpen);
  function discard() {
    setDraft(null);
    setOpen(false);
  }
  return {
    isOpen,
    text: draft?.text ?? current,
    theirs: draft && ![draft.from, draft.text].includes(current) ? current : null,
    open() {
      if (!draft) setDraft({ text: current, from: current });
      setOpen(true);
    },
    type: (text) => setDraft({ ...draft, text }),
    // Escape keeps what was typed, for the next time.
    leave: () => (draft.text === draft.from ? discard() : setOpen(false)),
    discard,
    async save() {
      // By now the newer text, if there is one, has been on screen.
      if (await change(task.id, { [field]: draft.text, based_on: { [field]: current } })) discard();
    },
  };
}

export function Editor({ edit, label, ...rest }) {
  return html`
    <${Form} class="stack" onSubmit=${edit.save} onCancel=${edit.leave}>
      ${
        edit.theirs !== null &&
        html`
          <${Notice} tone="warning" title="This was changed while you were editing. It now reads:">${edit.theirs}<//>
        `
      }
      <${TextArea} aria-label=${label} takesFocus value=${edit.text} onText=${edit.type} ...${rest} />
      <div class="row end">
        <${Button} quiet onClick=${edit.discard}>Discard<//>
        <${Button} primary type="submit">${edit.theirs === null ? "Save" : "Replace it with mine"}<//>
      </div>
    <//>
  `;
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
export function Reply({ task, name, label, action, icon, primary, mayBeEmpty, disabled, onSend }) {
  const [text, setText, clear] = useDraft(`${task.id}:${name}`);
  useGrace(task, Boolean(text) && name === "comment");
  async function submit() {
    if (!disabled && (mayBeEmpty || text?.trim()) && (await onSend(text ?? ""))) clear(text);
  }
  return html`
    <${Form} class="reply" onSubmit=${submit}>
      <${TextArea} aria-label=${label} placeholder="${label}…" enterSubmits value=${text} onText=${setText} />
      <${Button} type="submit" icon=${icon} primary=${primary} disabled=${disabled}>${action}<//>
    <//>
  `;
}
