// What a newcomer has to do next, and later, what keeps work from starting.
import { html, icons } from "../../vendor/ui.js";
import { capital, moment } from "../format.js";
import { automation } from "../state.js";
import { Icon, Message, Notice } from "../ui/controls.js";

const MODEL = "Run `triago config set model PROVIDER:NAME`, with its key in `.env`. `triago doctor` checks it.";
const EMBEDDED =
  "The small embedded one needs no key, but a 3.4 GB download. For real work: `triago config set model PROVIDER:NAME`.";
const AGENT = "Run `triago init --agent claude`, or name hermes, codex, opencode or model.";
const GATEWAY =
  "A Hermes gateway dispatches this home, so it starts the workers, by its own rules. `triago doctor` says more.";
const NO_RUNNER = "No `triago worker` with an agent is running on any host.";
const DISPATCHER = "Start with `triago serve`, or run `triago daemon` beside this page.";

const withoutAgent = () => (automation.value.spans_hosts ? NO_RUNNER : `No profile has an agent. ${AGENT}`);

export function Welcome() {
  if (!automation.value) return null;
  const { model, has_agent: hasAgent, dispatcher } = automation.value;
  const isEmbedded = model.label?.startsWith("local:");
  const steps = [
    [
      model.label && !isEmbedded,
      "Choose a model",
      isEmbedded ? EMBEDDED : model.label ? `Plans are made by \`${model.label}\`.` : MODEL,
    ],
    [hasAgent, "Give the profiles an agent", hasAgent ? "They have one, so tasks can be worked on." : withoutAgent()],
    [
      dispatcher,
      "Run the dispatcher",
      dispatcher ? "It is running, and starts tasks as they become ready." : DISPATCHER,
    ],
    [false, "Drop an idea", "Type it in the box above and press Enter. You see the plan before anything runs."],
  ];
  return html`
    <ol class="welcome" aria-label="Getting started">
      ${steps.map(
        ([isDone, title, text], index) => html`
          <li>
            <span class="step ${isDone ? "success" : ""}">
              ${
                isDone
                  ? html`
                      <${Icon} of=${icons.Check} size=${12} />
                      <span class="unseen">Done</span>
                    `
                  : index + 1
              }
            </span>
            <div>
              <strong>${title}</strong>
              <p class="muted"><${Message} text=${text} /></p>
            </div>
          </li>
        `,
      )}
    </ol>
  `;
}

const pausedProfile = ({ profile, until, reason }) =>
  `The profile ${profile} is paused until ${moment(until)}: ${reason}.`;

export function Hindrance({ columns }) {
  // A pause has a notice of its own, on every view.
  if (!automation.value || automation.value.pause) return null;
  const { has_agent: hasAgent, dispatcher, auto_decompose: isAuto, auto_paused_because: paused } = automation.value;
  const overLimit = automation.value.today.agents_problem;
  const waits = (name) =>
    columns.find((column) => column.name === name).tasks.some((task) => !task.held_by && !task.need);
  const text =
    (waits("ready") && !dispatcher && `No dispatcher is running, so ready tasks do not start. ${DISPATCHER}`) ||
    (waits("ready") && !hasAgent && dispatcher !== "hermes" && `Ready tasks do not start. ${withoutAgent()}`) ||
    automation.value.paused_profiles.map(pausedProfile).join(" ") ||
    (waits("ready") && overLimit && `Billed work waits until midnight: ${overLimit}.`) ||
    (waits("triage") &&
      isAuto &&
      paused &&
      capital(paused.startsWith("auto-") ? paused : `auto-decompose is paused: ${paused}`)) ||
    (dispatcher === "hermes" && GATEWAY);
  return text
    ? html`
        <${Notice} tone="warning slim" icon=${icons.Pause}><${Message} text=${text} /><//>
      `
    : null;
}
