// The board's project, and the offer to make one of the repository that the server runs in.
import { html, icons, signal, useEffect, useState } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { request } from "../api.js";
import { draftOf, useDraft, useField } from "../draft.js";
import { useResource } from "../live.js";
import { go } from "../route.js";
import { Modal } from "../ui/confirm.js";
import { Button, Checkbox, Form, Icon, Notice, Warnings, useBusy } from "../ui/controls.js";
import { FieldNotice, SaveOrDiscard } from "../ui/fields.js";
import { toast } from "../ui/toasts.js";

// The answer of /project, which the header keeps current.
const known = signal(null);

export const projectName = () => known.value?.project?.repository.split("/").at(-1);

export function ProjectButton() {
  const { data } = useResource("/project", {}, { rest: 2000 });
  const [isOpen, setOpen] = useState(false);
  useEffect(() => void (known.value = data), [data]);
  const project = data?.project;
  if (!project) return null;
  return html`
    <button
      class="pill project"
      title="Agents work on branches of ${project.repository}"
      onClick=${() => setOpen(true)}
    >
      <${Icon} of=${icons.FolderGit2} />
      <span class="unseen">Project</span>
      <span class="clip">${projectName() === project.board ? project.base : `${projectName()} · ${project.base}`}</span>
    </button>
    ${
      isOpen &&
      html`
        <${ProjectSettings} project=${project} onClose=${() => setOpen(false)} />
      `
    }
  `;
}

const FIELDS = {
  base: ["Base branch", "main"],
  setup: ["Set-up, for each new worktree", "uv sync"],
  check: ["Check, before a task is done or merged", "uv run pytest -q"],
};

function ProjectSettings({ project, onClose }) {
  return html`
    <${Modal} title="Project" onClose=${onClose}>
      <div class="stack project-settings">
        <p class="muted">
          Agents work on branches of
          <code>${project.repository}</code>
        </p>
        ${Object.keys(FIELDS).map(
          (name) => html`
            <${ProjectField} key=${name} name=${name} current=${project[name]} />
          `,
        )}
        <${Checkbox}
          checked=${project.checks_overlap}
          onToggle=${(value) => send("PUT", "/project", { checks_overlap: value })}
        >
          Let checks run at once. They must not share a port or a database.
        <//>
        <div class="row end"><${Button} onClick=${onClose}>Close<//></div>
      </div>
    <//>
  `;
}

// Saving runs a new command, so it takes a click, and does not happen on leaving the field.
function ProjectField({ name, current }) {
  const [warnings, setWarnings] = useState([]);
  const field = useField(`project:${name}`, current, async (text) => {
    setWarnings([]);
    setWarnings((await request("PUT", "/project", { body: { [name]: text } })).warnings);
  });
  const [isTrying, save] = useBusy(field.save);
  return html`
    <${Form} class="stack" onSubmit=${() => field.isChanged && save()}>
      <${Command} label=${FIELDS[name][0]} example=${FIELDS[name][1]} value=${field.text} onText=${field.type} />
      <${FieldNotice} ...${field} />
      <${Warnings} texts=${warnings} title="Saved, with a warning" />
      ${
        isTrying
          ? html`
              <${Notice} tone="slim" icon=${icons.LoaderCircle}>Saving it, and trying it…<//>
            `
          : field.isChanged &&
            html`
              <div class="row end"><${SaveOrDiscard} ...${field} /></div>
            `
      }
    <//>
  `;
}

export function ProjectOffer() {
  const repository = known.value?.offer;
  const [declined, setDeclined] = useState(localStorage.getItem("no-project"));
  const [setup, setSetup, clearSetup] = useDraft("project-setup");
  const [check, setCheck, clearCheck] = useDraft("project-check");
  const [isTrying, setIsTrying] = useState(false);
  if (!isTrying && (!repository || repository === declined)) return null;
  async function accept() {
    setIsTrying(true);
    const made = await send("PUT", "/project", { setup: setup ?? "", check: check ?? "" });
    setIsTrying(false);
    if (!made) return;
    clearSetup(setup);
    clearCheck(check);
    for (const text of made.warnings) toast(text, { failed: true });
    // An idea that was typed before is meant for the project.
    const typed = ["idea", "idea-documents"].map((name) => [name, draftOf(name)]);
    go({ board: made.board, task: null });
    for (const [name, { words, save }] of typed.filter(([one]) => !draftOf(one).words.peek())) {
      draftOf(name).save(words.peek());
      save(null);
    }
  }
  function decline() {
    localStorage.setItem("no-project", repository);
    setDeclined(repository);
  }
  if (isTrying)
    return html`
      <${Notice} icon=${icons.LoaderCircle}>Making the project, and trying its commands…<//>
    `;
  return html`
    <${Notice} title="Cards on this board do not work in ${repository}">
      Make it a project, and it gets a board whose agents work on branches of it. Models then see its files.
      <${Form} class="row project-offer" onSubmit=${accept}>
        <${Command} label="Set-up (optional)" example="uv sync" value=${setup} onText=${setSetup} />
        <${Command} label="Check (optional)" example="uv run pytest -q" value=${check} onText=${setCheck} />
        <${Button} primary type="submit">Make it a project<//>
        <${Button} onClick=${decline}>No, thanks<//>
      <//>
    <//>
  `;
}

const Command = ({ label, example, value, onText }) => html`
  <label class="field">
    ${label}
    <input placeholder="Such as ${example}" value=${value ?? ""} onInput=${(event) => onText(event.target.value)} />
  </label>
`;
