import { effect, html, icons, signal } from "../../vendor/ui.js";
import { inDoubt, lastWritten } from "../api.js";
import { capital } from "../format.js";
import { connected } from "../live.js";
import { linkProps, route } from "../route.js";
import { Button, Icon, Message } from "./controls.js";

const SHOWN_MS = 6000;
const UNDO_MS = 20_000;
const MOST = 4;
const IN_DOUBT = "The server cannot be reached, so it is not known whether this was done. The page keeps asking.";
const toasts = signal([]);

const remove = (isGone) => void (toasts.value = toasts.peek().filter((one) => !isGone(one)));
const dismiss = (gone) => remove((one) => one === gone);

// `task` is a card to link to, and `undo` takes back what was done.
// A failure stays until it is dismissed, or until a write succeeds on what it is `about`.
export function toast(text, { failed = false, task, undo, remedies, about = [task], isCutOff } = {}) {
  const added = { text, failed, task, undo, remedies, about, isCutOff };
  toasts.value = [...toasts.peek().filter((one) => one.text !== text), added].slice(-MOST);
  if (!failed) setTimeout(() => dismiss(added), undo ? UNDO_MS : SHOWN_MS);
}

export const toastProblem = ({ plain, remedies }, about) => toast(capital(plain), { failed: true, remedies, about });

export function toastError({ answer, message, about, isCutOff }) {
  if (answer?.plain) toastProblem(answer, about);
  else toast(message, { failed: true, about, isCutOff });
}

effect(() => {
  const written = lastWritten.value;
  remove((one) => one.failed && one.about.some((subject) => written.includes(subject)));
});

effect(() => void (connected.value && remove((one) => one.isCutOff)));
effect(() => (inDoubt.value ? toast(IN_DOUBT, { failed: true }) : remove((one) => one.text === IN_DOUBT)));

// `Remedies` is passed in, since its buttons make toasts of their own. `children` are more toasts.
export function Toasts({ Remedies, children }) {
  return html`
    <aside class="toasts" aria-label="Messages" aria-live="polite">
      ${children}
      ${toasts.value.map(
        (one) => html`
          <${Toast}
            key=${one.text}
            ...${one}
            link=${one.task && one.task !== route.value.task && { task: one.task }}
            onDismiss=${() => dismiss(one)}
          >
            <${Remedies} remedies=${one.remedies} onUse=${() => dismiss(one)} />
            ${
              one.undo &&
              html`
                <${Button} icon=${icons.Undo2} onClick=${async () => (await one.undo()) && dismiss(one)}>Undo<//>
              `
            }
          <//>
        `,
      )}
    </aside>
  `;
}

export function Toast({ text, failed, link, onDismiss, children }) {
  return html`
    <div class="toast">
      <span class=${failed ? "danger-text" : "success-text"}>
        <${Icon} of=${failed ? icons.CircleAlert : icons.CircleCheck} size=${16} />
      </span>
      <span class="grow wrap">
        <${Message} text=${text} />
        ${
          link &&
          html`
            <a ...${linkProps(link)}>Open</a>
          `
        }
      </span>
      ${children}
      <${Button} quiet icon=${icons.X} label="Dismiss" onClick=${onDismiss} />
    </div>
  `;
}
