import { computed, html, icons, useEffect, useMemo, useRef } from "../../vendor/ui.js";
import { moment, span } from "../format.js";
import { linkProps } from "../route.js";
import { now } from "../state.js";
import { Icon, PRIORITIES, isBlank } from "./controls.js";

const STATUS_ICONS = {
  triage: icons.CircleDashed,
  scheduled: icons.Clock,
  ready: icons.CircleDot,
  running: icons.Play,
  blocked: icons.CircleSlash,
  review: icons.Eye,
  done: icons.CircleCheck,
  archived: icons.Archive,
  proposed: icons.CircleDashed,
};

export function StatusIcon({ status }) {
  if (!status) return null;
  return html`
    <span class="status" data-status=${status} role="img" aria-label=${status}>
      <${Icon} of=${STATUS_ICONS[status] ?? icons.Circle} />
    </span>
  `;
}

export function Chip({ icon, tone = "", children, ...rest }) {
  if (isBlank(children)) return null;
  return html`
    <span class="chip ${tone}" ...${rest}>
      <${Icon} of=${icon} size=${12} />
      <span class="clip">${children}</span>
    </span>
  `;
}

export const Tags = ({ tags }) =>
  tags.map(
    (tag) => html`
      <${Chip}>#${tag.replace(/^#/, "")}<//>
    `,
  );

export function Assignee({ name }) {
  if (!name) return null;
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 7);
  return html`
    <span class="assignee">
      <span class="avatar" style=${{ "--hue": String(hue) }} aria-hidden="true" data-initial=${[...name][0]} />
      <span class="clip">${name}</span>
    </span>
  `;
}

export function Priority({ level }) {
  if (!level) return null;
  const icon = level < 0 ? icons.ChevronDown : level > 1 ? icons.Flame : icons.ChevronsUp;
  const name = PRIORITIES.get(level) ?? `Priority ${level}`;
  return html`
    <${Chip} icon=${icon} tone=${level > 1 ? "danger" : ""} title="Priority">${name}<//>
  `;
}

export function Age({ since }) {
  // Only this text follows the clock, and only when it changes.
  const text = useMemo(() => computed(() => (now.value - since < 60 ? "now" : span(now.value - since))), [since]);
  const element = useRef();
  // The tooltip can wait until the card is on screen.
  useEffect(() => void (element.current.title = moment(since)), [since]);
  return html`
    <time class="muted" ref=${element}>${Number.isFinite(since) ? text : moment(since)}</time>
  `;
}

export function Progress({ done, total }) {
  if (!total) return null;
  return html`
    <span class="progress">
      <progress value=${done} max=${total} aria-label="Subtasks done" />
      ${done}/${total}
    </span>
  `;
}

export function TaskLink({ task }) {
  if (!task) return null;
  return html`
    <a class="task-link" ...${linkProps({ task: task.id })}>
      <${StatusIcon} status=${task.status} />
      <span class="clip">${task.title}</span>
    </a>
  `;
}
