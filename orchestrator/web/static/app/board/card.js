import { html, icons, useDraggable, useLayoutEffect } from "../../vendor/ui.js";
import { go, linkTo } from "../route.js";
import { completing, isAutomatic, now, selection } from "../state.js";
import { Age, Assignee, Chip, Priority, Progress, Tags } from "../ui/badges.js";
import { Icon } from "../ui/controls.js";
import { selectUpTo, show, toggle } from "./selecting.js";

export function Card({ task }) {
  const { setNodeRef, setActivatorNodeRef, listeners, attributes, isDragging } = useDraggable({
    id: task.id,
    data: { task },
  });
  useLayoutEffect(() => show(task), [task]);
  const isSelected = selection.value.has(task.id);
  function onClick(event) {
    if (event.target.matches("input")) return event.shiftKey ? selectUpTo(task.id) : toggle(task.id);
    event.preventDefault();
    if (event.shiftKey) selectUpTo(task.id);
    else if (event.ctrlKey || event.metaKey) toggle(task.id);
    else go({ task: task.id });
  }
  const box = html`
    <input type="checkbox" aria-label="Select ${task.title}" checked=${isSelected} />
  `;
  const title = html`
    <a
      class="card-title"
      dir="auto"
      draggable=${false}
      href=${linkTo({ task: task.id })}
      aria-describedby=${attributes["aria-describedby"]}
      ref=${setActivatorNodeRef}
    >
      ${task.title}
    </a>
  `;
  return html`
    <li
      class="card ${isSelected ? "selected" : ""} ${isDragging ? "lifted" : ""}"
      data-task=${task.id}
      ref=${setNodeRef}
      onClick=${onClick}
      ...${listeners}
    >
      <${Face} task=${task} box=${box} title=${title} />
    </li>
  `;
}

export function Face({ task, box, title }) {
  const { parents, children } = task.link_counts;
  const links = parents + children;
  return html`
    <div class="card-line">
      <span class="clip id">${task.id}</span>
      <span class="grow" />
      ${box}
      <${Age} since=${task.created_at} />
    </div>
    ${title}
    ${
      task.root &&
      html`
        <${Line} icon=${icons.CornerDownRight} title="Part of ${task.root.title}">${task.root.title}<//>
      `
    }
    ${
      task.is_root &&
      task.progress &&
      html`
        <${Progress} ...${task.progress} />
      `
    }
    <${Waiting} task=${task} />
    <div class="chips">
      <${State} task=${task} />
      <${Priority} level=${task.priority} />
      <${Chip} title="Tenant">${task.tenant}<//>
      <${Tags} tags=${task.tags} />
      ${
        !task.is_root &&
        !task.root &&
        task.progress &&
        html`
          <${Chip} title="Tasks that wait for it, done">${task.progress.done}/${task.progress.total}<//>
        `
      }
    </div>
    ${
      Boolean(task.assignee || task.comment_count || links) &&
      html`
        <div class="card-line">
          <${Assignee} name=${task.assignee} />
          <span class="grow" />
          <${Count} icon=${icons.MessageSquare} of="comments" value=${task.comment_count} />
          <${Count} icon=${icons.Link2} of="links" value=${links} />
        </div>
      `
    }
  `;
}

const Count = ({ icon, of, value }) =>
  value > 0 &&
  html`
    <span class="tally" title=${of}>
      <${Icon} of=${icon} size=${12} />
      ${value}
      <span class="unseen">${of}</span>
    </span>
  `;

function Line({ icon, tone = "muted", children, ...rest }) {
  return html`
    <div class="card-note ${tone}" ...${rest}>
      <${Icon} of=${icon} size=${12} />
      <span class="clamp">${children}</span>
    </div>
  `;
}

function Waiting({ task }) {
  const titles = (tasks) => tasks.map((other) => other.title).join(", ");
  const stuck = task.stuck_subtasks;
  if (stuck.length)
    return html`
      <${Line} icon=${icons.TriangleAlert} tone="danger-text" title=${titles(stuck)}>Stuck: ${titles(stuck)}<//>
    `;
  if (task.need?.look.is_quoted)
    return html`
      <${Line} icon=${icons.MessageSquare} title=${task.need.text}>${task.need.text}<//>
    `;
  const waits = titles(task.waits_for);
  return (
    waits &&
    html`
      <${Line} icon=${icons.Clock} title=${waits}>Waits for ${waits}<//>
    `
  );
}

function State({ task }) {
  const need = task.need?.look;
  if (task.is_being_planned || completing.value.includes(task.id))
    return html`
      <${Chip} tone="accent" icon=${icons.LoaderCircle}>${task.is_being_planned ? "Planning" : "Checking"}<//>
    `;
  return html`
    <${Chip} icon=${icons[need?.icon]} tone=${need?.tone}>${need?.badge}<//>
    <${Chip} icon=${icons.Pause}>${task.held_by && "Held"}<//>
    <${Countdown} tile=${task} />
    ${
      !need &&
      !task.stuck_subtasks.length &&
      task.worst_diagnostic &&
      html`
        <${Chip} icon=${icons.TriangleAlert} tone=${task.worst_diagnostic === "warning" ? "warning" : "danger"}>
          Needs a look
        <//>
      `
    }
  `;
}

export function Countdown({ tile }) {
  if (!isAutomatic.value || !tile.grace_ends_at || tile.need || tile.held_by) return null;
  const left = Math.min(30, Math.ceil(tile.grace_ends_at - now.value));
  return html`
    <${Chip} icon=${icons.Timer} tone="success">${left > 0 && `Auto-plan in ${left} s`}<//>
  `;
}
