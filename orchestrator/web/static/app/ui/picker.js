import { html, useState } from "../../vendor/ui.js";
import { useDraft } from "../draft.js";
import { useResource } from "../live.js";
import { StatusIcon } from "./badges.js";

// Finds a task by its words, which are kept in `draft` until one is picked. A list of every task would not scale.
export function TaskPicker({ label, draft, without = [], onPick }) {
  const [text, setText] = useDraft(draft);
  const [isOpen, setOpen] = useState(false);
  const found = useResource(isOpen ? "/search" : null, {
    q: text,
    limit: 6 + Math.min(without.length, 50),
  }).data;
  const shown = found?.filter((task) => !without.includes(task.id)).slice(0, 6);
  function close() {
    setText(null);
    setOpen(false);
  }
  function type(typed) {
    setText(typed);
    setOpen(true);
  }
  function pick(task) {
    close();
    onPick(task);
  }
  function onKeyDown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = [...event.currentTarget.querySelectorAll("input, button")];
    if (move) stops[stops.indexOf(event.target) + move]?.focus();
    else if (event.key === "Escape" && isOpen) close();
    else if (event.key === "Enter" && event.target === stops[0]) stops[1]?.focus();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
  const leave = (event) => event.currentTarget.contains(event.relatedTarget) || setOpen(false);
  return html`
    <div class="picker" onKeyDown=${onKeyDown} onFocusOut=${leave}>
      <input
        aria-label=${label}
        placeholder="${label}…"
        maxlength="500"
        value=${text ?? ""}
        aria-invalid=${Boolean(text) && !isOpen}
        onFocus=${() => setOpen(true)}
        onInput=${(event) => type(event.target.value)}
      />
      ${
        isOpen &&
        shown &&
        html`
          <div class="options" onMouseDown=${(event) => event.preventDefault()}>
            ${shown.map(
              (task) => html`
                <button type="button" onClick=${() => pick(task)}>
                  <${StatusIcon} status=${task.status} />
                  <span class="clip">${task.title}</span>
                </button>
              `,
            )}
            ${
              !shown.length &&
              html`
                <span class="muted">No task matches.</span>
              `
            }
          </div>
        `
      }
    </div>
  `;
}
