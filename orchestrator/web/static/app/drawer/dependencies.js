import { html, icons } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { TaskLink } from "../ui/badges.js";
import { Button, Section } from "../ui/controls.js";
import { TaskPicker } from "../ui/picker.js";

export function Dependencies({ card: { task, prerequisites, dependants, links } }) {
  const without = [task.id, ...links.parents, ...links.children];
  const list = (title, label, name, tasks, linkOf) => html`
    <${Section} title=${title}>
      ${tasks.map(
        (other) => html`
          <div class="link" key=${other.id}>
            <${TaskLink} task=${other} />
            <${Button}
              quiet
              icon=${icons.X}
              label="Unlink ${other.title}"
              onClick=${() => send("DELETE", "/links", null, linkOf(other))}
            />
          </div>
        `,
      )}
      <${TaskPicker}
        label=${label}
        draft="${task.id}:${name}"
        without=${without}
        onPick=${(other) => send("POST", "/links", linkOf(other))}
      />
    <//>
  `;
  return html`
    ${list("Waits for", "Add a prerequisite", "prerequisite", prerequisites, (other) => ({ parent_id: other.id, child_id: task.id }))}
    ${list("Needed by", "Add a task that waits", "dependant", dependants, (other) => ({ parent_id: task.id, child_id: other.id }))}
  `;
}
