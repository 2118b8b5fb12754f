import { html, icons, signal } from "../../vendor/ui.js";
import { capital } from "../format.js";
import { linkProps, route } from "../route.js";
import { Button, Icon } from "./controls.js";

const SHOWN_MS = 6000;
const UNDO_MS = 20_000;
const MOST = 4;
const toasts = signal([]);

const dismiss = (gone) => (toasts.value = toasts.value.filter((one) => one !== gone));

// A failure stays until it is dismissed. `task` is a card to link to, and `undo` takes back what was done.
export function toast(text, { failed = false, task, undo, remedies } = {}) {
  const added = { text, failed, task, undo, remedies };
  toasts.value = [...toasts.value.filter((one) => one.text !== text), added].slice(-MOST);
  if (!failed) setTimeout(() => dismiss(added), undo ? UNDO_MS : SHOWN_MS);
}

export const toastProblem = ({ plain, remedies }) => toast(capital(plain), { failed: true, remedies });
export const toastError = (error) => toastProblem(error.answer?.plain ? error.answer : { plain: error.message });

// `Remedies` is passed in, since its buttons make toasts of their own.
export function Toasts({ Remedies }) {
  return html`
    <aside class="toasts" aria-label="Messages" aria-live="polite">
      ${toasts.value.map(
        (one) => html`
          <div class="toast" key=${one.text}>
            <span class=${one.failed ? "danger-text" : "success-text"}>
              <${Icon} of=${one.failed ? icons.CircleAlert : icons.CircleCheck} size=${16} />
            </span>
            <span class="grow wrap">
              ${one.text}
              ${
                one.task &&
                one.task !== route.value.task &&
                html`
                  <a ...${linkProps({ task: one.task })}>Open</a>
                `
              }
            </span>
            <${Remedies} remedies=${one.remedies} onUse=${() => dismiss(one)} />
            ${
              one.undo &&
              html`
                <${Button} icon=${icons.Undo2} onClick=${async () => (await one.undo()) && dismiss(one)}>Undo<//>
              `
            }
            <${Button} quiet icon=${icons.X} label="Dismiss" onClick=${() => dismiss(one)} />
          </div>
        `,
      )}
    </aside>
  `;
}
