// The project's commands, what becomes of its finished work, and the tracker that it follows.
import { html, icons, useState } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { request } from "../api.js";
import { Command, ProjectOffer } from "../board/project.js";
import { useField } from "../draft.js";
import { useResource } from "../live.js";
import { agrees } from "../ui/confirm.js";
import { Checkbox, Form, Hint, Notice, Section, Select, Warnings, useBusy } from "../ui/controls.js";
import { FieldNotice, SaveOrDiscard, SavedInput } from "../ui/fields.js";
import { Setting } from "./setting.js";

const FIELDS = {
  base: ["Base branch", "main"],
  setup: ["Set-up, for each new worktree", "uv sync"],
  check: ["Check, before a task is done or merged", "uv run pytest -q"],
};
const LANDINGS = { manual: "I land it", merge: "Merge it", pr: "Open a pull request" };
const TRACKERS = { none: "None", github: "GitHub issues" };

export function Project() {
  const { project, offer } = useResource("/project").data ?? {};
  if (!project && !offer) return null;
  return html`
    <${Section} title="Project">
      ${
        project
          ? html`
              <${Commands} project=${project} />
              <${Automation} project=${project} />
            `
          : html`
              <${ProjectOffer} stays />
            `
      }
    <//>
  `;
}

const Commands = ({ project }) => html`
  <${Hint} wrap>
    Agents work on branches of
    <code>${project.repository}</code>
  <//>
  <div class="panel stack project-commands">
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
  </div>
`;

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

// An arrow key changes a closed list at once, so a choice that sets automation to work is confirmed.
function Automation({ project }) {
  const [warnings, setWarnings] = useState([]);
  const save = async (change) => setWarnings((await send("PUT", "/project", change))?.warnings ?? []);
  async function chooseLanding(land) {
    const what = land === "merge" ? `merged into ${project.base}` : "pushed, and gets a pull request";
    const text = `Work that finishes from now on is ${what}, before you have read it.`;
    if (land === "manual" || (await agrees("Land finished work by itself?", text, LANDINGS[land])))
      await save({ land });
  }
  async function chooseTracker(tracker) {
    const text =
      "Open issues become held cards, and the model assesses those that are filed from now on. It uses your login to gh.";
    if (tracker === "none" || (await agrees("Follow the repository's issues?", text, "Follow")))
      await save({ tracker });
  }
  const trust = (text) => request("PUT", "/project", { body: { trusted: [text] } });
  return html`
    <div class="panel rows">
      <${Setting} name="Finished work" help="What the dispatcher does with a result that is ready for ${project.base}.">
        <${Select} value=${project.land} options=${Object.entries(LANDINGS)} onChoose=${chooseLanding} />
      <//>
      <${Setting}
        name="Tracker"
        help=${project.tracked ? `Following \`${project.tracked}\`.` : "Makes a card of each open issue of the repository's remote."}
      >
        <${Select} value=${project.tracker || "none"} options=${Object.entries(TRACKERS)} onChoose=${chooseTracker} />
      <//>
      ${
        project.tracker &&
        html`
          <${Setting} name="Trusted logins" help="Who, besides you, may release a card with the label \`triago\`.">
            <${SavedInput}
              placeholder="Nobody"
              draft="project:trusted"
              value=${project.trusted.join(", ")}
              store=${trust}
            />
          <//>
        `
      }
    </div>
    <${Warnings} texts=${warnings} title="Saved, with a warning" />
  `;
}
