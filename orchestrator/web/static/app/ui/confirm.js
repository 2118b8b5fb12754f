import { html, signal, useLayoutEffect, useRef } from "../../vendor/ui.js";
import { sendDraft, useDraft } from "../draft.js";
import { Button, Form, Hint, TextArea } from "./controls.js";

const question = signal(null);

// Resolves to what `send` answers, or to null on cancel. `send` is given what was typed into `field`.
// Those words stay in the draft named `draft` until it answers, so that no failure loses them.
export async function confirm(title, { text, field, action, draft = title, send = () => true }) {
  const isAgreed = await new Promise((answer) => (question.value = { title, text, field, action, draft, answer }));
  if (!isAgreed) return null;
  return field ? sendDraft(draft, (typed) => send(typed.trim())) : send("");
}

export const agrees = async (title, text, action) => Boolean(await confirm(title, { text, action }));

export function Modal({ title, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    element.querySelector("textarea, .primary")?.focus();
    // Closing, unlike removing, gives the focus back.
    return () => element.close();
  }, []);
  return html`
    <dialog ref=${dialog} class="modal" aria-label=${title} onCancel=${onClose}>
      <h2 class="clamp">${title}</h2>
      ${children}
    </dialog>
  `;
}

export function ConfirmDialog() {
  return (
    question.value &&
    html`
      <${Question} key=${question.value.title} ...${question.value} />
    `
  );
}

function Question({ title, text, field, action, draft, answer }) {
  const [typed, setTyped] = useDraft(draft);
  function leave(isAgreed) {
    question.value = null;
    answer(isAgreed);
  }
  function cancel() {
    setTyped(null);
    leave(false);
  }
  return html`
    <${Modal} title=${title} onClose=${() => leave(false)}>
      <${Form} class="stack" onSubmit=${() => leave(true)}>
        <${Hint} wrap>${text}<//>
        ${
          field &&
          html`
            <label class="field">
              ${field}
              <${TextArea} enterSubmits value=${typed} onText=${setTyped} />
            </label>
          `
        }
        <div class="row end">
          <${Button} onClick=${cancel}>Cancel<//>
          <${Button} primary type="submit">${action}<//>
        </div>
      <//>
    <//>
  `;
}
