import { html, icons } from "../../vendor/ui.js";
import { act, assign, change, move } from "../actions.js";
import { request, taskPath } from "../api.js";
import { agentSpending, modelSpending, moment, money } from "../format.js";
import { agrees, confirm } from "../ui/confirm.js";
import { Button, PrioritySelect, ProfileSelect, Section } from "../ui/controls.js";
import { SavedInput } from "../ui/fields.js";
import { toast } from "../ui/toasts.js";
import { storeOn } from "./editing.js";

function uncommitted({ uncommitted: names, uncommitted_count: count }) {
  const shown = names.slice(0, 10);
  return shown.join(", ") + (count > shown.length ? ` and ${count - shown.length} more` : "");
}

// Commas part tags, so a tag that has one stands in quotes, as in a CSV file.
const tagsText = (tags) => tags.map((tag) => (/,|^"/.test(tag) ? `"${tag.replaceAll('"', '""')}"` : tag)).join(", ");
const tagsIn = (text) =>
  [...text.matchAll(/\s*"((?:[^"]|"")*)"\s*(?=,|$)|[^,]+/g)]
    .map(([plain, quoted]) => (quoted?.replaceAll('""', '"') ?? plain).trim())
    .filter(Boolean);

export function Properties({ card }) {
  const { task, tile, check, worktree, spending, routing_reason: reason } = card;
  // A proposal of one task is about the card itself, so there is one assignee for both.
  const rewrite = card.proposal?.verb !== "replan" && card.proposal?.tasks.length === 1 ? card.proposal.tasks[0] : null;
  // Only the difference is sent, so a tag that the page has not heard of yet stays.
  function retag(text) {
    const tags = tagsIn(text);
    const body = { add_tags: tags, remove_tags: tile.tags.filter((tag) => !tags.includes(tag)) };
    return request("PATCH", taskPath(task.id), { body });
  }
  const titleOf = (id) =>
    [...card.prerequisites, ...(card.graph?.nodes ?? [])].find((one) => one.id === id)?.title ?? id;
  const rows = {
    Assignee: html`
      <${ProfileSelect}
        name="assignee"
        data-place="assignee"
        aria-label="Assignee"
        value=${(rewrite ?? task).assignee}
        onChoose=${(name) => assign([task], name)}
      />
    `,
    Why: reason,
    Priority: html`
      <${PrioritySelect}
        aria-label="Priority"
        data-place="priority"
        value=${task.priority}
        onChoose=${(priority) => change(task.id, { priority })}
      />
    `,
    Tags: html`
      <${SavedInput}
        aria-label="Tags"
        placeholder="None"
        title="Commas part tags. Put a tag that has a comma in quotes."
        value=${tagsText(tile.tags)}
        draft="${task.id}:tags"
        store=${retag}
      />
    `,
    Check: html`
      <${SavedInput}
        aria-label="Check"
        placeholder="No command"
        title="A shell command that must pass before it is done"
        value=${check ?? ""}
        draft="${task.id}:check"
        store=${storeOn(task, "check")}
      />
    `,
    Summary:
      task.status === "done" &&
      html`
        <${SavedInput}
          name="summary"
          data-place="summary"
          aria-label="Summary"
          placeholder="None"
          disabled=${task.latest_summary?.includes("\n")}
          value=${task.latest_summary ?? ""}
          draft="${task.id}:summary"
          store=${storeOn(task, "summary")}
        />
      `,
    "Project's check": card.projects_check,
    Tenant: task.tenant,
    Skills: task.skills.join(", "),
    Workspace: [task.workspace_kind, task.workspace_path, task.branch_name].filter(Boolean).join(" · "),
    Repository: worktree?.repository,
    Base: worktree && [worktree.base_branch, worktree.base_commit?.slice(0, 12)].filter(Boolean).join(" at "),
    "Merged into": worktree?.merged_into,
    Uncommitted: worktree?.uncommitted_count > 0 && uncommitted(worktree),
    "Lacks later work of": worktree?.behind.map(titleOf).join(", "),
    Folder: worktree?.problem,
    Created: `${moment(task.created_at)}${task.created_by ? ` by ${task.created_by}` : ""}`,
    "Written by": card.written_by,
    Agents: agentSpending(card.agent_spending),
    Budget: card.budget_usd !== null && money(card.budget_usd),
    Spent: spending.calls > 0 && modelSpending(spending),
  };
  return html`
    <dl class="properties">
      ${Object.entries(rows).map(
        ([name, value]) =>
          value &&
          html`
            <div key=${name}>
              <dt>${name}</dt>
              <dd>${value}</dd>
            </div>
          `,
      )}
    </dl>
  `;
}

const LABELS = {
  triage: "To triage",
  todo: "To todo",
  ready: "To ready",
  running: "Take it",
  blocked: "Block",
  done: "Complete",
  archived: "Archive",
};

export function Moves({ card: { task, tile, moves, can_take_over } }) {
  const label = (status) => (task.status === "blocked" && status === "ready" ? "Unblock" : LABELS[status]);
  const isOpen = !["done", "archived"].includes(task.status);
  const stop = () =>
    confirm(task.status === "running" ? "Stop this run?" : "Stop this plan's runs?", {
      text: "The work is ended, and held until you release it. No attempt is lost.",
      field: "Reason (optional)",
      action: "Stop",
      draft: `${task.id}:stop`,
      send: (reason) => act(task.id, "stop", { reason }),
    });
  async function takeOver() {
    const text = "Its run is ended, and it waits until you hand it back.";
    if (task.status === "running" && !(await agrees("Take this task over?", text, "Take over"))) return;
    const opened = await act(task.id, "open");
    if (opened?.notes.length) toast(opened.notes.join("\n"));
  }
  return html`
    <${Section} title="Status">
      <div class="row">
        ${moves.map(
          ({ status, refusal }) => html`
            <${Button}
              key=${status}
              class=${refusal && "unavailable"}
              title=${refusal}
              aria-disabled=${Boolean(refusal)}
              onClick=${() => move([tile], status)}
            >
              ${label(status)}
            <//>
          `,
        )}
        ${
          (task.status === "running" || (isOpen && tile.is_root && !tile.held_by)) &&
          html`
            <${Button} onClick=${stop}>${task.status === "running" ? "Stop the run" : "Stop the plan"}<//>
          `
        }
        ${
          can_take_over &&
          html`
            <${Button} onClick=${takeOver}>${isOpen ? "Take over" : "Try it"}<//>
          `
        }
        ${
          isOpen &&
          !tile.held_by &&
          html`
            <${Button} icon=${icons.Pause} onClick=${() => change(task.id, { held: true })}>Hold<//>
          `
        }
      </div>
    <//>
  `;
}
