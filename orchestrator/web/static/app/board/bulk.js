import { html, icons } from "../../vendor/ui.js";
import { assign, changeAll, move } from "../actions.js";
import { capital } from "../format.js";
import { profiles, selection } from "../state.js";
import { Button, PRIORITIES } from "../ui/controls.js";
import { Menu } from "../ui/menu.js";
import { selectOnly, selectedTasks } from "./selecting.js";

const TARGETS = ["triage", "todo", "ready", "blocked", "done"];

// What was refused stays selected.
export async function moveSelection(status) {
  selectOnly(await move(selectedTasks(), status));
}

export function BulkBar() {
  const count = selectedTasks().length;
  if (!count) return null;
  const menu = (label, options, onChoose) => html`
    <${Menu} label=${label} options=${options} onChoose=${onChoose} />
  `;
  const people = [...profiles.value.map((name) => [name, name]), ["none", "(unassign)"]];
  return html`
    <div class="bulk" role="toolbar" aria-label="Selected tasks">
      <strong>${count} selected</strong>
      ${menu(
        "Move to",
        TARGETS.map((status) => [status, capital(status)]),
        moveSelection,
      )}
      ${menu("Assign to", people, (name) => assign(selectedTasks(), name))}
      ${menu("Set priority", [...PRIORITIES.entries()], (priority) => changeAll(selectedTasks(), { priority }))}
      <${Button} icon=${icons.Pause} onClick=${() => changeAll(selectedTasks(), { held: true })}>Hold<//>
      <${Button} icon=${icons.Play} onClick=${() => changeAll(selectedTasks(), { held: false })}>Release<//>
      <${Button} icon=${icons.Archive} onClick=${() => moveSelection("archived")}>Archive<//>
      <${Button} quiet icon=${icons.X} label="Clear the selection" onClick=${() => (selection.value = new Set())} />
    </div>
  `;
}
