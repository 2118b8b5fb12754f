import { html, useEffect } from "../../vendor/ui.js";
import { useResource } from "../live.js";
import { filters, setServerTime } from "../state.js";
import { Notice } from "../ui/controls.js";
import { BulkBar } from "./bulk.js";
import { Column } from "./column.js";
import { Dragging } from "./dragging.js";
import { IdeaBox } from "./idea.js";
import { ProjectOffer } from "./project.js";
import { Toolbar } from "./toolbar.js";
import { Hindrance, Welcome } from "./welcome.js";

// Only Hermes puts a task in these.
const WHEN_USED = ["scheduled", "review"];

export function BoardView() {
  const { data: page, error } = useResource("/columns", filters.value);
  const counts = useResource(page?.columns.some((column) => column.has_more) ? "/counts" : null, filters.value, {
    rest: 300,
  }).data;
  useEffect(() => void (page && setServerTime(page.now)), [page]);
  const columns = page?.columns.filter((column) => column.tasks.length || !WHEN_USED.includes(column.name)) ?? [];
  const isNew = page?.latest_event_id === 0 && columns.every((column) => !column.tasks.length);
  return html`
    <h1 class="unseen">Board</h1>
    <${IdeaBox} />
    <${ProjectOffer} />
    ${
      error?.status &&
      html`
        <${Notice} tone="danger" title="The board cannot be read">${error.message}<//>
      `
    }
    ${
      page &&
      (isNew
        ? html`
            <${Welcome} />
          `
        : html`
            <${Hindrance} columns=${columns} />
          `)
    }
    ${
      page &&
      html`
        <${Toolbar} page=${page} />
        <${Dragging}>
          <div class="columns">
            ${columns.map(
              (column) => html`
                <${Column} key=${column.name} first=${column} count=${counts?.[column.name]} />
              `,
            )}
          </div>
        <//>
        <${BulkBar} />
      `
    }
  `;
}
