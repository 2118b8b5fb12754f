import { html, icons, useState } from "../../vendor/ui.js";
import { act, assign, change, move } from "../actions.js";
import { agentSpending, counted, moment, money, words } from "../format.js";
import { confirm } from "../ui/confirm.js";
import { Button, PrioritySelect, ProfileSelect, Section } from "../ui/controls.js";

// Saves when it is left, and Escape takes the typing back. Until then, a live update does not touch what is being typed.
export function SavedInput({ value, onSave, ...rest }) {
  const [typed, setTyped] = useState(null);
  async function save() {
    if (typed !== null && (typed === String(value) || (await onSave(typed)))) setTyped(null);
  }
  function onKeyDown(event) {
    if (event.isComposing) return;
    if (event.key === "Enter") event.target.blur();
    if (event.key === "Escape" && typed !== null) {
      event.preventDefault();
      setTyped(null);
    }
  }
  return html`
    <input
      value=${typed ?? value}
      onInput=${(event) => setTyped(event.target.value)}
      onBlur=${save}
      onKeyDown=${onKeyDown}
      ...${rest}
    />
  `;
}

function uncommitted({ uncommitted: names, uncommitted_count: count }) {
  const shown = names.slice(0, 10);
  return shown.join(", ") + (count > shown.length ? ` and ${count - shown.length} more` : "");
}

export function Properties({ card }) {
  const { task, tile, check, worktree, spending, routing_reason: reason } = card;
  const retag = (text) =>
    change(task.id, { add_tags: words(text), remove_tags: tile.tags.filter((tag) => !words(text).includes(tag)) });
  const rows = {
    Assignee: html`
      <${ProfileSelect}
        name="assignee"
        aria-label="Assignee"
        value=${task.assignee}
        onChoose=${(name) => assign([task], name)}
      />
    `,
    Why: reason,
    Priority: html`
      <${PrioritySelect}
        aria-label="Priority"
        value=${task.priority}
        onChoose=${(priority) => change(task.id, { priority })}
      />
    `,
    Tags: html`
      <${SavedInput} aria-label="Tags" placeholder="None" value=${tile.tags.join(", ")} onSave=${retag} />
    `,
    Check: html`
      <${SavedInput}
        aria-label="Check"
        placeholder="No command"
        title="A shell command that must pass before it is done"
        value=${check ?? ""}
        onSave=${(text) => change(task.id, { check: text })}
      />
    `,
    Summary:
      task.status === "done" &&
      html`
        <${SavedInput}
          name="summary"
          aria-label="Summary"
          placeholder="None"
          disabled=${task.latest_summary?.includes("\n")}
          value=${task.latest_summary ?? ""}
          onSave=${(summary) => change(task.id, { summary })}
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
    "Lacks later work of": worktree?.behind.join(", "),
    Folder: worktree?.problem,
    Created: `${moment(task.created_at)}${task.created_by ? ` by ${task.created_by}` : ""}`,
    Agents: agentSpending(card.agent_spending),
    Budget: card.budget_usd !== null && money(card.budget_usd),
    Spent:
      spending.calls > 0 &&
      `${counted(spending.calls, "call")}, ${spending.cost_usd === null ? "price unknown" : money(spending.cost_usd)}`,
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
  ready: "To ready",
  running: "Take it",
  blocked: "Block",
  done: "Complete",
  archived: "Archive",
};
const OFFERED = {
  triage: ["ready", "archived"],
  todo: ["triage", "ready", "blocked", "done", "archived"],
  scheduled: ["ready", "blocked", "done", "archived"],
  ready: ["triage", "running", "blocked", "done", "archived"],
  running: ["triage", "blocked", "done", "archived"],
  blocked: ["triage", "ready", "done", "archived"],
  review: ["ready", "blocked", "done", "archived"],
  done: ["triage", "ready", "archived"],
  archived: ["triage", "ready"],
};

export function Moves({ card: { task, tile } }) {
  const label = (status) => (task.status === "blocked" && status === "ready" ? "Unblock" : LABELS[status]);
  const isOpen = !["done", "archived"].includes(task.status);
  async function stop() {
    const reason = await confirm(task.status === "running" ? "Stop this run?" : "Stop this plan's runs?", {
      text: "The work is ended, and held until you release it. No attempt is lost.",
      field: "Reason (optional)",
      action: "Stop",
    });
    if (reason !== null) await act(task.id, "stop", { reason });
  }
  return html`
    <${Section} title="Status">
      <div class="row">
        ${(OFFERED[task.status] ?? ["archived"]).map(
          (status) => html`
            <${Button} key=${status} onClick=${() => move([tile], status)}>${label(status)}<//>
          `,
        )}
        ${
          (task.status === "running" || (isOpen && tile.is_root && !tile.held_by)) &&
          html`
            <${Button} onClick=${stop}>${task.status === "running" ? "Stop the run" : "Stop the plan"}<//>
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
