// What the agents that work on a card, or on its plan, are doing now.
import { html } from "../../vendor/ui.js";
import { taskPath } from "../api.js";
import { useResource } from "../live.js";
import { Assignee, TaskLink } from "../ui/badges.js";
import { Button, Hint, Section } from "../ui/controls.js";
import { ESCAPES, showTab } from "./activity.js";

const TAIL_BYTES = 2000;
const LINES = 4;
const MOST_AGENTS = 6;

export function LiveTranscripts({ card: { task, tile, graph } }) {
  const running = (tile.is_root && graph ? graph.nodes : [task]).filter((one) => one.status === "running");
  if (!running.length) return null;
  return html`
    <${Section} title="Working now">
      ${running.slice(0, MOST_AGENTS).map(
        (one) => html`
          <${Transcript} key=${one.id} task=${one} isOwn=${one.id === task.id} />
        `,
      )}
      <${Hint}>${running.length > MOST_AGENTS && `And ${running.length - MOST_AGENTS} more.`}<//>
    <//>
  `;
}

function Transcript({ task, isOwn }) {
  const log = useResource(
    taskPath(task.id, "/log"),
    { tail: TAIL_BYTES, transcript: true },
    { every: 1500, rest: 1000 },
  ).data;
  const lines =
    log?.content
      .replace(ESCAPES, "")
      .split("\n")
      .filter((line) => line.trim()) ?? [];
  if (log && !lines.length) lines.push(log.exists ? "It has written nothing yet." : "There is no transcript here.");
  return html`
    <div class="panel comment">
      <div class="row">
        <${TaskLink} task=${!isOwn && task} />
        ${
          task.assignee &&
          html`
            <span class="muted"><${Assignee} name=${task.assignee} /></span>
          `
        }
        <span class="grow" />
        ${
          isOwn &&
          html`
            <${Button} quiet onClick=${() => showTab("Log")}>Whole transcript<//>
          `
        }
      </div>
      <div class="plain transcript">
        ${lines.slice(-LINES).map(
          (line) => html`
            <div class="clip">${line}</div>
          `,
        )}
      </div>
    </div>
  `;
}
