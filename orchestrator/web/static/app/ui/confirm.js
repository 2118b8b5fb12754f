import { html, signal, useLayoutEffect, useRef } from "../../vendor/ui.js";
import { useDraft } from "../draft.js";
import { Button, Form, Hint, TextArea } from "./controls.js";

const question = signal(null);

// Resolves to what was typed into `field` ("" if there is none), or to null on cancel. `draft` names where it is kept.
export function confirm(title, { text, field, action, draft = title }) {
  return new Promise((answer) => (question.value = { title, text, field, action, draft, answer }));
}

export const agrees = async (title, text, action) => (await confirm(title, { text, action })) !== null;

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
  function leave(value) {
    question.value = null;
    answer(value);
  }
  function close(value) {
    setTyped(null);
    leave(value);
  }
  return html`
    <${Modal} title=${title} onClose=${() => leave(null)}>
      <${Form} class="stack" onSubmit=${() => close(typed?.trim() ?? "")}>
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
          <${Button} onClick=${() => close(null)}>Cancel<//>
          <${Button} primary type="submit">${action}<//>
        </div>
      <//>
    <//>
  `;
}
