import { html, icons, useState } from "../../vendor/ui.js";
import { request, taskPath } from "../api.js";
import { draftOf, sendDraft, unsentOn, useDraft, useField, useGrace } from "../draft.js";
import { unmasked } from "../format.js";
import { Button, Form, Notice, TextArea } from "../ui/controls.js";
import { FieldNotice, SaveOrDiscard } from "../ui/fields.js";

export const storeOn = (task, name) => (text, basedOn) =>
  request("PATCH", taskPath(task.id), { body: { [name]: text, based_on: { [name]: basedOn } } });

export function useEdit(task, name) {
  const field = useField(`${task.id}:${name}`, task[name] ?? "", storeOn(task, name));
  const [wasOpened, setOpened] = useState(false);
  const isOpen = wasOpened || field.isChanged;
  useGrace(task, isOpen);
  return {
    ...field,
    isOpen,
    open: () => setOpened(true),
    type(text) {
      setOpened(true);
      field.type(text);
    },
    discard() {
      setOpened(false);
      field.discard();
    },
    save: async () => setOpened(field.isChanged && !(await field.save())),
  };
}

export const hasUnsavedEdit = (task) => unsentOn(task.id).some(({ name }) => ["title", "body"].includes(name));

// Escape closes an editor in which nothing was changed. Any other it only leaves, and the words stay.
export const onEscape = (isChanged, close) => (isChanged ? () => document.activeElement.blur() : close);

export function Editor({ edit, label, ...rest }) {
  return html`
    <${Form} class="stack" onSubmit=${edit.save} onCancel=${onEscape(edit.isChanged, edit.discard)}>
      <${FieldNotice} ...${edit} />
      <${TextArea} aria-label=${label} takesFocus value=${edit.text} onText=${edit.type} ...${rest} />
      <div class="row end"><${SaveOrDiscard} ...${edit} /></div>
    <//>
  `;
}

// Words whose box has gone, because the card moved on or the request failed.
export function Unsent({ card: { task, tile, graph } }) {
  // A root's drawer has a box for the agent of each subtask too.
  const subtasks = tile.is_root && graph ? graph.nodes.filter(({ id }) => id !== task.id) : [];
  const toAgents = subtasks.map(({ id, title }) => ({
    name: id,
    what: `words to “${title}”`,
    ...draftOf(`${id}:tell`),
  }));
  return [...unsentOn(task.id), ...toAgents]
    .filter(({ words, boxes }) => words.value && !boxes.value)
    .map(({ name, what, words, save }) => {
      const discard = html`
        <${Button} onClick=${() => save(null)}>Discard<//>
      `;
      return html`
        <${Notice} key=${name} icon=${icons.Pencil} title="Your unsent ${what}" actions=${discard}>
          ${name === "step" ? `${words.value.title}\n${words.value.body}` : (words.value.text ?? words.value)}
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
    <h1 class="title" dir="auto">
      <button title="Rename" data-place="title" onClick=${edit.open}>${unmasked(task.title)}</button>
    </h1>
  `;
}

// One box and one button, whose words are kept until they have been taken.
export function Reply({ task, name, label, action, icon, primary, mayBeEmpty, isLong, disabled, onSend }) {
  const [text, setText] = useDraft(`${task.id}:${name}`);
  useGrace(task, Boolean(text) && name === "comment");
  const submit = () => !disabled && (mayBeEmpty || text?.trim()) && sendDraft(`${task.id}:${name}`, onSend);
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
