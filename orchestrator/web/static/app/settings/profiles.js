import { html, icons, useState } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { request } from "../api.js";
import { useField } from "../draft.js";
import { capital } from "../format.js";
import { useResource } from "../live.js";
import { Assignee, Chip } from "../ui/badges.js";
import { agrees } from "../ui/confirm.js";
import { Button, Form, Message, Notice, Section, TextArea } from "../ui/controls.js";
import { FieldNotice, SaveOrDiscard } from "../ui/fields.js";

export function Profiles() {
  const profiles = useResource("/profiles", {}, { every: 10_000, rest: 300 }).data?.profiles;
  return (
    profiles &&
    html`
      <${Section} title="Profiles">
        <p class="muted">The planner routes each task by these descriptions.</p>
        <ul class="panel rows">
          ${profiles.map(
            (profile) => html`
              <li key=${profile.name}><${Profile} profile=${profile} /></li>
            `,
          )}
        </ul>
      <//>
    `
  );
}

function Profile({ profile }) {
  const { name, description, description_auto: isAuto } = profile;
  const path = `/profiles/${name}`;
  const edit = useField(`profile:${name}`, description, (text, basedOn) =>
    request("PATCH", path, { body: { description: text, based_on: basedOn } }),
  );
  const [failure, setFailure] = useState(null);
  async function describe() {
    const isOwn = Boolean(description) && !isAuto;
    if (isOwn && !(await agrees(`Replace what you wrote about ${name}?`, description, "Replace"))) return;
    const outcome = await send("POST", `${path}/describe-auto`, { overwrite: isOwn });
    setFailure(outcome?.ok ? null : outcome?.reason);
  }
  const isUnreviewed = isAuto && description;
  const problem = profile.problem ?? failure;
  return html`
    <${Form} class="stack" aria-label="Profile ${name}" onSubmit=${edit.save}>
      <div class="row">
        <strong><${Assignee} name=${name} /></strong>
        <span class="muted">${profile.command ? "command" : (profile.agent ?? profile.model)}</span>
        <${Chip}>${!profile.routable && "Not routable"}<//>
        ${
          isUnreviewed &&
          html`
            <${Chip} tone="warning" icon=${icons.Eye} title="You did not write this description">Review<//>
          `
        }
        <span class="grow" />
        ${
          edit.isChanged
            ? html`
                <${SaveOrDiscard} ...${edit} />
              `
            : html`
                ${
                  isUnreviewed &&
                  html`
                    <${Button} quiet icon=${icons.Check} type="submit">Looks right<//>
                  `
                }
                <${Button} icon=${icons.Sparkles} onClick=${describe}>Describe<//>
              `
        }
      </div>
      <${FieldNotice} ...${edit} />
      <${TextArea}
        aria-label="Description of ${name}"
        placeholder="What is it good at?"
        value=${edit.text}
        onText=${edit.type}
      />
      ${
        problem &&
        html`
          <${Notice} tone="danger slim"><${Message} text=${capital(problem)} /><//>
        `
      }
    <//>
  `;
}
