// The board's project, and the offer to make one of the repository that the server runs in.
import { html, icons, signal, useEffect, useState } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { draftOf, useDraft } from "../draft.js";
import { useResource } from "../live.js";
import { go, linkProps } from "../route.js";
import { Button, Form, Icon, Notice } from "../ui/controls.js";
import { toast } from "../ui/toasts.js";

// The answer of /project, which the header keeps current.
const known = signal(null);
// The repository whose offer the board no longer shows.
const declined = signal(localStorage.getItem("no-project"));

export const currentProject = () => known.value?.project;
export const projectName = () => currentProject()?.repository.split("/").at(-1);

export function ProjectButton() {
  const { data } = useResource("/project", {}, { rest: 2000 });
  useEffect(() => void (known.value = data), [data]);
  const project = data?.project;
  if (!project) return null;
  return html`
    <a
      class="pill project"
      title="Agents work on branches of ${project.repository}"
      ...${linkProps({ view: "settings" })}
    >
      <${Icon} of=${icons.FolderGit2} />
      <span class="unseen">Project</span>
      <span class="clip">${projectName() === project.board ? project.base : `${projectName()} · ${project.base}`}</span>
    </a>
  `;
}

function setDeclined(repository) {
  localStorage.setItem("no-project", repository);
  declined.value = repository;
  return true;
}

// With `stays`, the offer cannot be declined, and is shown although it was.
export function ProjectOffer({ stays }) {
  const repository = known.value?.offer;
  const [setup, setSetup, clearSetup] = useDraft("project-setup");
  const [check, setCheck, clearCheck] = useDraft("project-check");
  const [isTrying, setIsTrying] = useState(false);
  if (!isTrying && (!repository || (repository === declined.value && !stays))) return null;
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
    setDeclined(repository);
    toast("You can still make it a project in Settings.", { undo: () => setDeclined("") });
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
        ${
          !stays &&
          html`
            <${Button} onClick=${decline}>No, thanks<//>
          `
        }
      <//>
    <//>
  `;
}

export const Command = ({ label, example, value, onText }) => html`
  <label class="field">
    ${label}
    <input placeholder="Such as ${example}" value=${value ?? ""} onInput=${(event) => onText(event.target.value)} />
  </label>
`;
