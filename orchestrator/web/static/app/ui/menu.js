// A button that offers several actions. A select would not do: once an arrow key has moved in it, even Escape chooses.
import { html, useState } from "../../vendor/ui.js";
import { Modal } from "./confirm.js";
import { Button } from "./controls.js";

const STEPS = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" };

function step(event) {
  if (!STEPS[event.key]) return;
  event.preventDefault();
  event.target[STEPS[event.key]]?.focus();
}

// `options` are [value, label].
export function Menu({ label, options, disabled, onChoose }) {
  const [isOpen, setOpen] = useState(false);
  const close = () => setOpen(false);
  function choose(value) {
    close();
    onChoose(value);
  }
  return html`
    <${Button} aria-haspopup="dialog" disabled=${disabled} onClick=${() => setOpen(true)}>${label}…<//>
    ${
      isOpen &&
      html`
        <${Modal} title=${label} onClose=${close}>
          <div class="options menu" onKeyDown=${step}>
            ${options.map(
              ([value, text]) => html`
                <button key=${value} type="button" disabled=${disabled} onClick=${() => choose(value)}>${text}</button>
              `,
            )}
          </div>
          <div class="row end"><${Button} onClick=${close}>Cancel<//></div>
        <//>
      `
    }
  `;
}
