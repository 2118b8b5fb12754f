// The offer to make a project of the repository that the server runs in.
import { html, icons, useState } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { useDraft } from "../draft.js";
import { useResource } from "../live.js";
import { go } from "../route.js";
import { Button, Form, Notice } from "../ui/controls.js";
import { toast } from "../ui/toasts.js";

export function ProjectOffer() {
  const repository = useResource("/project", {}, { rest: 5000 }).data?.offer;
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
    go({ board: made.board, task: null });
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
    <input placeholder=${example} value=${value ?? ""} onInput=${(event) => onText(event.target.value)} />
  </label>
`;
