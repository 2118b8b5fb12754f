// What an investigation of a bug report has found.
import { html, icons } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { taskPath } from "../api.js";
import { moment, unmasked } from "../format.js";
import { linkProps } from "../route.js";
import { Chip } from "../ui/badges.js";
import { agrees } from "../ui/confirm.js";
import { Button, Hint, Notice, Section } from "../ui/controls.js";

const OUTCOMES = {
  reproduced: ["Reproduced", "danger", icons.CircleAlert],
  not_reproduced: ["Not reproduced", "", icons.CircleSlash],
  unknown: ["Unknown", "warning", icons.CircleHelp],
};
const UNFINISHED = ["Unfinished", "warning", icons.Clock];

export function Evidence({ card }) {
  const { investigation: found, is_being_investigated: isUnderWay } = card ?? {};
  if (!found && !isUnderWay) return null;
  return html`
    <${Section} title="Evidence">
      <${Notice} tone="accent slim" icon=${icons.LoaderCircle}>
        ${isUnderWay && "An agent is trying to reproduce it."}
      <//>
      ${
        found &&
        (found.outcome || !isUnderWay) &&
        html`
          <${Finding} found=${found} />
        `
      }
    <//>
  `;
}

function Finding({ found }) {
  const [label, tone, icon] = OUTCOMES[found.outcome] ?? UNFINISHED;
  async function dropTest() {
    const text = "The card's work then no longer has to pass it. Do this if the test is wrong.";
    if (await agrees("Drop this test?", text, "Drop the test"))
      await send("POST", taskPath(found.task_id, "/drop-test"));
  }
  const suspects = found.suspects.map(({ file, line, text }) => `${file}:${line}: ${text}`);
  return html`
    <div class="panel stack finding">
      <div class="row">
        <${Chip} tone=${tone} icon=${icon}>${label}<//>
        <${Chip} tone="warning">${found.is_outdated && "The card has changed since"}<//>
        <span class="muted">
          By ${found.profile}, on ${found.base_commit.slice(0, 12)}, ${moment(found.created_at)}
        </span>
      </div>
      <${Hint} wrap>${unmasked(found.reason)}<//>
      ${found.tests.map(
        ({ file, is_new: isNew, text }) => html`
          <${Part} key=${file} isOpen title="${isNew ? "New test" : "Added to"} ${file}" text=${text} />
        `,
      )}
      <${Part} isOpen title="What the check printed" text=${found.output} />
      <${Part} isOpen title="Suspect lines, by the agent's word" text=${suspects.join("\n")} />
      <${Part} isOpen title="Questions for the reporter" text=${found.questions.join("\n")} />
      <${Part} title="What the agent tried" text=${found.tried} />
      <${Part} title="Its other changes, which were not taken" text=${found.left_out.join("\n")} />
      <div class="row">
        ${
          found.run_card &&
          html`
            <a class="button" ...${linkProps({ task: found.run_card })}>See the run</a>
          `
        }
        ${
          found.outcome === "reproduced" &&
          html`
            <${Button} onClick=${dropTest}>Drop the test…<//>
          `
        }
      </div>
    </div>
  `;
}

const Part = ({ title, text, isOpen }) =>
  text &&
  html`
    <details open=${isOpen}>
      <summary class="wrap">${unmasked(title)}</summary>
      <pre class="plain log" tabindex="0">${unmasked(text)}</pre>
    </details>
  `;
