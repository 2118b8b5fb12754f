import { html, icons, signal } from "../../vendor/ui.js";
import { linkProps } from "../route.js";
import { Button, Icon, Message } from "./controls.js";

const SHOWN_MS = 6000;
const MOST = 4;
const toasts = signal([]);

const dismiss = (gone) => (toasts.value = toasts.value.filter((one) => one !== gone));

// A failure stays until it is dismissed.
export function toast(text, { failed = false, task } = {}) {
  const added = { text, failed, task };
  toasts.value = [...toasts.value.filter((one) => one.text !== text), added].slice(-MOST);
  if (!failed) setTimeout(() => dismiss(added), SHOWN_MS);
}

export function Toasts() {
  return html`
    <aside class="toasts" aria-label="Messages" aria-live="polite">
      ${toasts.value.map(
        (one) => html`
          <div class="toast" key=${one.text}>
            <span class=${one.failed ? "danger-text" : "success-text"}>
              <${Icon} of=${one.failed ? icons.CircleAlert : icons.CircleCheck} size=${16} />
            </span>
            <span class="grow wrap">
              <${Message} text=${one.text} />
              ${
                one.task &&
                html`
                  <a ...${linkProps({ task: one.task })}>Open</a>
                `
              }
            </span>
            <${Button} quiet icon=${icons.X} label="Dismiss" onClick=${() => dismiss(one)} />
          </div>
        `,
      )}
    </aside>
  `;
}
