import { html, icons } from "../../vendor/ui.js";
import { Button, Hint, Section, Warnings } from "../ui/controls.js";
import { Markdown } from "./markdown.js";
import { Editor, useEdit } from "./editing.js";
import { BeforeAndAfter, Undo } from "./plan.js";

// A card that a model rewrote is shown beside the words that it replaced.
export function Description({ card: { task, rewrite, notes } }) {
  const edit = useEdit(task, "body");
  if (edit.isOpen) {
    return html`
      <${Section} title="Description">
        <${Editor} edit=${edit} label="Description" class="long" placeholder="Markdown" />
      <//>
    `;
  }
  const tools = html`
    ${
      rewrite &&
      html`
        <span class="muted">Specified by ${rewrite.model}</span>
        <${Undo} task=${task} />
      `
    }
    <${Button} quiet icon=${icons.Pencil} label="Edit the description" data-place="description" onClick=${edit.open}>
      Edit
    <//>
  `;

  return html`
    <${Section} title="Description" tools=${tools}>
      ${
        rewrite
          ? html`
              <${BeforeAndAfter} before=${rewrite.before} after=${task} />
              <${Warnings} texts=${notes} />
            `
          : html`
              <${Markdown} text=${task.body} />
              <${Hint}>${!task.body && "No description."}<//>
            `
      }
    <//>
  `;
}
