// A control or a badge that is given nothing to show draws nothing, so its callers need not test for that.
import { html, icons, useEffect, useId, useLayoutEffect, useRef, useState } from "../../vendor/ui.js";
import { profiles } from "../state.js";

// The scale that import and triage use.
export const PRIORITIES = new Map([
  [-2, "Lowest"],
  [-1, "Low"],
  [0, "No priority"],
  [1, "High"],
  [2, "Urgent"],
]);

// A line break in a template arrives as a space.
export const isBlank = (children) => [children].flat().every((child) => !child || child === " ");

export function Icon({ of, size = 14 }) {
  if (!of) return null;
  return html`
    <${of} size=${size} class=${of === icons.LoaderCircle ? "spin" : ""} aria-hidden="true" />
  `;
}

// Runs an action once at a time, so that a double click sends one request.
export function useBusy(action) {
  const [busy, setBusy] = useState(false);
  const running = useRef(false);
  async function run(...values) {
    if (running.current) return;
    running.current = true;
    setBusy(true);
    try {
      await action?.(...values);
    } finally {
      running.current = false;
      setBusy(false);
    }
  }
  return [busy, run];
}

export function Button({ icon, label, primary, quiet, onClick, class: extra, children, ...rest }) {
  const [busy, run] = useBusy(onClick);
  const classes = ["button", primary && "primary", quiet && "quiet", !children && "square", extra];
  return html`
    <button
      type="button"
      class=${classes.filter(Boolean).join(" ")}
      aria-label=${label}
      title=${label}
      aria-busy=${busy}
      onClick=${run}
      ...${rest}
    >
      <${Icon} of=${icon && busy ? icons.LoaderCircle : icon} />
      ${children}
    </button>
  `;
}

export function Form({ onSubmit, onCancel, children, ...rest }) {
  const [, run] = useBusy(onSubmit);
  function submit(event) {
    event.preventDefault();
    run();
  }
  function cancel(event) {
    if (event.key !== "Escape" || !onCancel || event.isComposing) return;
    event.preventDefault();
    onCancel();
  }
  return html`
    <form onSubmit=${submit} onKeyDown=${cancel} ...${rest}>${children}</form>
  `;
}

// Grows with its text. Ctrl+Enter submits its form, and with `enterSubmits` so does Enter.
export function TextArea({ value, onText, enterSubmits, takesFocus, ...rest }) {
  const box = useRef();
  useLayoutEffect(() => {
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight + 2}px`;
  }, [value]);
  useEffect(() => void (takesFocus && box.current.focus()), []);
  function submitOnEnter(event) {
    if (event.key !== "Enter" || event.isComposing) return;
    if (event.ctrlKey || event.metaKey || (enterSubmits && !event.shiftKey)) {
      event.preventDefault();
      box.current.form?.requestSubmit();
    }
  }
  return html`
    <textarea
      ref=${box}
      rows="1"
      dir="auto"
      value=${value ?? ""}
      onInput=${(event) => onText(event.target.value)}
      onKeyDown=${submitOnEnter}
      ...${rest}
    />
  `;
}

// `options` are [value, label]. A value that is none of them is shown too.
export function Select({ value, options, onChoose, ...rest }) {
  const shown = String(value ?? "");
  const all = options.some(([one]) => String(one) === shown) ? options : [...options, [shown, shown]];
  const [, redraw] = useState();
  async function choose(event) {
    await onChoose(event.target.value);
    // If the choice was refused, show the value that still holds.
    redraw({});
  }
  return html`
    <select value=${shown} onChange=${choose} ...${rest}>
      ${all.map(
        ([one, label]) => html`
          <option value=${String(one)}>${label}</option>
        `,
      )}
    </select>
  `;
}

export function ProfileSelect({ none = "Unassigned", ...rest }) {
  const options = [...(none ? [["", none]] : []), ...profiles.value.map((name) => [name, name])];
  return html`
    <${Select} options=${options} ...${rest} />
  `;
}

export function PrioritySelect({ onChoose, ...rest }) {
  return html`
    <${Select} options=${[...PRIORITIES.entries()]} onChoose=${(value) => onChoose(Number(value))} ...${rest} />
  `;
}

export function Checkbox({ checked, disabled, onToggle, children }) {
  return html`
    <label class="check">
      <input
        type="checkbox"
        checked=${checked}
        disabled=${disabled}
        onChange=${(event) => onToggle(event.target.checked)}
      />
      ${children}
    </label>
  `;
}

export function Notice({ tone = "", icon = icons.TriangleAlert, title, children, actions }) {
  if (isBlank(children)) return null;
  return html`
    <div class="notice ${tone}" role=${tone.includes("danger") ? "alert" : "status"}>
      <${Icon} of=${icon} size=${16} />
      <div class="grow">
        ${
          title &&
          html`
            <strong>${title}</strong>
          `
        }
        <div class="wrap">${children}</div>
        ${
          actions &&
          html`
            <div class="row">${actions}</div>
          `
        }
      </div>
    </div>
  `;
}

export const Warnings = ({ texts, title }) =>
  texts.map(
    (text) => html`
      <${Notice} tone="warning slim" title=${title}>${text}<//>
    `,
  );

// A paragraph of minor text.
export function Hint({ wrap, children }) {
  if (isBlank(children)) return null;
  return html`
    <p class=${wrap ? "muted wrap" : "muted"}>${children}</p>
  `;
}

export function Section({ title, tools, children }) {
  const id = useId();
  return html`
    <section class="section" aria-labelledby=${id}>
      <div class="row">
        <h2 id=${id} class="grow">${title}</h2>
        ${tools}
      </div>
      ${children}
    </section>
  `;
}

// The server writes commands between backticks. A title in quotes is the user's text, and keeps its own.
export function Message({ text }) {
  return text.split(/(“[^”]*”|`[^`]*`)/).map((part, index) =>
    index % 2 && part.startsWith("`")
      ? html`
          <code>${part.slice(1, -1)}</code>
        `
      : part,
  );
}
