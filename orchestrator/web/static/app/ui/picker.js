import { html, useState } from "../../vendor/ui.js";
import { useResource } from "../live.js";
import { StatusIcon } from "./badges.js";

// Finds a task by its words. A list of every task would not scale.
export function TaskPicker({ label, without = [], onPick }) {
  const [text, setText] = useState(null);
  const found = useResource(text === null ? null : "/search", {
    q: text,
    limit: 6 + Math.min(without.length, 50),
  }).data;
  const shown = found?.filter((task) => !without.includes(task.id)).slice(0, 6);
  function pick(task) {
    setText(null);
    onPick(task);
  }
  function onKeyDown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = [...event.currentTarget.querySelectorAll("input, button")];
    if (move) stops[stops.indexOf(event.target) + move]?.focus();
    else if (event.key === "Escape" && text !== null) setText(null);
    else if (event.key === "Enter" && event.target === stops[0]) stops[1]?.focus();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
  const leave = (event) => event.currentTarget.contains(event.relatedTarget) || setText(null);
  return html`
    <div class="picker" onKeyDown=${onKeyDown} onFocusOut=${leave}>
      <input
        aria-label=${label}
        placeholder="${label}…"
        maxlength="500"
        value=${text ?? ""}
        onFocus=${() => setText(text ?? "")}
        onInput=${(event) => setText(event.target.value)}
      />
      ${
        text !== null &&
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
