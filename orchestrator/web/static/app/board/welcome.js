// What a newcomer has to do next, and later, what keeps work from starting.
import { html, icons, useEffect, useState } from "../../vendor/ui.js";
import { capital } from "../format.js";
import { automation } from "../state.js";
import { Button, Icon, Message, Notice } from "../ui/controls.js";

const MODEL = "Run `triago config set model PROVIDER:NAME`, with its key in `.env`. `triago doctor` checks it.";
const EMBEDDED =
  "The small embedded one needs no key, but a 3.4 GB download. For real work: `triago config set model PROVIDER:NAME`.";
const AGENT = "Run `triago init --agent claude`, or name another agent.";
const NO_RUNNER = "No `triago worker` with an agent is running on any host.";
const DISPATCHER = "Start with `triago serve`, or run `triago daemon` beside this page.";

const withoutAgent = () => (automation.value.spans_hosts ? NO_RUNNER : `No profile has an agent. ${AGENT}`);

export function Guidance({ isNew }) {
  const [isOver, setOver] = useState(localStorage.getItem("set-up") === "over");
  const steps = automation.value ? stepsOfSetUp(isNew) : [];
  const isComplete = steps.length > 0 && steps.every(([isDone]) => isDone);
  function end() {
    localStorage.setItem("set-up", "over");
    setOver(true);
  }
  // A dispatcher that stops later is a hindrance, and no new set-up.
  useEffect(() => void (isComplete && end()), [isComplete]);
  if (!automation.value) return null;
  const isListed = isNew || !(isOver || isComplete);
  return html`
    ${
      isListed &&
      html`
        <${Checklist} steps=${steps} isBrief=${!isNew} onHide=${end} />
      `
    }
    <${Hindrance} isListed=${isListed} />
  `;
}

function stepsOfSetUp(isNew) {
  const { model, has_agent: hasAgent, dispatcher } = automation.value;
  const isEmbedded = model.label?.startsWith("local:");
  return [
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
    [!isNew, "Drop an idea", "Type it in the box above and press Enter. You see the plan before anything runs."],
  ];
}

// Once the board has cards, they need the room, so only the open steps are explained.
function Checklist({ steps, isBrief, onHide }) {
  return html`
    <div class="checklist ${isBrief ? "brief" : ""}">
      <ol class="welcome" aria-label="Getting started">
        ${steps.map(
          ([isDone, title, text], index) => html`
            <li class=${isDone ? "done" : ""}>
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
      ${
        isBrief &&
        html`
          <${Button} quiet icon=${icons.X} label="Hide the checklist" onClick=${onHide} />
        `
      }
    </div>
  `;
}

// With `isListed`, the checklist already says that there is no dispatcher.
function Hindrance({ isListed }) {
  const { hindrance, dispatcher } = automation.value;
  if (!hindrance || (isListed && !dispatcher && hindrance.kind === "no_dispatcher")) return null;
  const { problem } = hindrance;
  // The banner is about many cards, so it offers nothing that acts on one.
  const steps = problem.remedies
    .filter((one) => one.command && !one.subjects.length)
    .map((one) => ` ${one.purpose || "Run"}: \`${one.command}\``);
  return html`
    <${Notice} tone="warning slim" icon=${icons.Pause}>
      <${Message} text=${[capital(problem.plain), ...steps].join(".")} />
    <//>
  `;
}
