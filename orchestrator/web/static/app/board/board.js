import { html, useEffect } from "../../vendor/ui.js";
import { useResource } from "../live.js";
import { filters, setServerTime } from "../state.js";
import { Notice } from "../ui/controls.js";
import { Column } from "./column.js";
import { Dragging } from "./dragging.js";
import { IdeaBox } from "./idea.js";
import { ProjectOffer } from "./project.js";
import { NoResults, Toolbar } from "./toolbar.js";
import { Guidance } from "./welcome.js";

// Only Hermes puts a task in these.
const WHEN_USED = ["scheduled", "review"];

export function BoardView() {
  const { data: page, error } = useResource("/columns", filters.value);
  const counts = useResource(page?.columns.some((column) => column.has_more) ? "/counts" : null, filters.value, {
    rest: 300,
  }).data;
  useEffect(() => void (page && setServerTime(page.now)), [page]);
  const columns = page?.columns.filter((column) => column.tasks.length || !WHEN_USED.includes(column.name)) ?? [];
  const isEmpty = columns.every((column) => !column.tasks.length);
  return html`
    <h1 class="unseen">Board</h1>
    <${IdeaBox} />
    <${ProjectOffer} />
    <${Notice} tone="danger" title="The board cannot be read">${error?.status && error.message}<//>
    ${
      page &&
      html`
        <${Guidance} isNew=${isEmpty && page.latest_event_id === 0} />
        <${Toolbar} page=${page} />
        ${
          isEmpty &&
          html`
            <${NoResults} />
          `
        }
        <${Dragging}>
          <div class="columns">
            ${columns.map(
              (column) => html`
                <${Column} key=${column.name} first=${column} count=${counts?.[column.name]} />
              `,
            )}
          </div>
        <//>
      `
    }
  `;
}
