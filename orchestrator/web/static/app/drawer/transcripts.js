// What the agents that work on a card, or on its plan, are doing now, and what they have been told.
import { html, icons } from "../../vendor/ui.js";
import { act } from "../actions.js";
import { taskPath } from "../api.js";
import { unmasked } from "../format.js";
import { useResource } from "../live.js";
import { Age, Assignee, Chip, TaskLink } from "../ui/badges.js";
import { Button, Hint, Section } from "../ui/controls.js";
import { toast } from "../ui/toasts.js";
import { linesOf, showTab } from "./activity.js";
import { Reply } from "./editing.js";

const TAIL_BYTES = 2000;
const LINES = 4;
const MOST_AGENTS = 6;

export function LiveTranscripts({ card: { task, tile, graph, told } }) {
  const running = (tile.is_root && graph ? graph.nodes : [task]).filter((one) => one.status === "running");
  if (!running.length) return null;
  return html`
    <${Section} title="Working now">
      ${running.slice(0, MOST_AGENTS).map(
        (one) => html`
          <${Transcript} key=${one.id} task=${one} isOwn=${one.id === task.id} told=${told[one.id] ?? []} />
        `,
      )}
      <${Hint}>${running.length > MOST_AGENTS && `And ${running.length - MOST_AGENTS} more.`}<//>
    <//>
  `;
}

function Transcript({ task, isOwn, told }) {
  const log = useResource(
    taskPath(task.id, "/log"),
    { tail: TAIL_BYTES, transcript: true },
    { every: 1500, rest: 1000 },
  ).data;
  const lines = log ? linesOf(log).filter(Boolean) : [];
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
      <ul class="told" aria-label="What it has been told" aria-live="polite">
        ${told.map(
          (one) => html`
            <${Told} key=${one.comment_id} ...${one} />
          `,
        )}
      </ul>
      <${Reply}
        task=${task}
        name="tell"
        label="Tell the agent something"
        action="Tell"
        icon=${icons.MessageSquare}
        onSend=${(body) => tell(task, body)}
      />
    </div>
  `;
}

async function tell({ id }, body) {
  const answer = await act(id, "comments", { body });
  if (answer?.arrives[id] === "next_run") toast("This worker cannot listen while it runs. Its next run is told.");
  return answer;
}

function Told({ body, sent_at: sentAt, shown_at: shownAt }) {
  const waiting = sentAt
    ? ["Delivered", "It was handed this, and may not have read it. It is shown this before its work is accepted"]
    : ["Not heard yet", "It is given this before its work is accepted"];
  const [state, meaning] = shownAt ? ["Heard", "It has read this"] : waiting;
  return html`
    <li class="row">
      <span class="grow wrap" dir="auto">${unmasked(body)}</span>
      <${Chip} icon=${shownAt ? icons.Check : icons.Clock} tone=${shownAt ? "success" : ""} title=${meaning}>
        ${state}
      <//>
      ${
        shownAt &&
        html`
          <${Age} since=${shownAt} />
        `
      }
    </li>
  `;
}
