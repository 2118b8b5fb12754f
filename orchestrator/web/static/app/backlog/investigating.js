// Having an agent reproduce bug reports. Its runs are paid for only after a question that names their bounds.
import { html, icons } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { currentProject } from "../board/project.js";
import { agentSpending, capital, counted, money, number, span } from "../format.js";
import { isRunning, jobOf, startJob } from "../jobs.js";
import { agrees } from "../ui/confirm.js";
import { Button } from "../ui/controls.js";
import { JobNotice } from "../ui/job.js";
import { toast } from "../ui/toasts.js";

// Only a project has a check that could confirm a test.
export const mayInvestigate = () => Boolean(currentProject()) && !isRunning("investigate");

// Such as "Reproduced: 2.", for each of the words.
const tally = (words) => [...Map.groupBy(words, capital)].map(([word, all]) => `${word}: ${number(all.length)}.`);

const leftOut = ({ passed_over: passedOver, problems }) => [
  ...tally(Object.values(passedOver).map((why) => `Passed over, ${why.replace(/ \(.*\)$/, "")}`)),
  ...Object.values(problems).map((problem) => capital(problem.plain)),
];

// The cards that the question counted are then named, so that none which came meanwhile is paid for.
export async function investigate(cards, wanted) {
  const plan = await send("POST", "/triage/investigate", { ...cards, dry_run: true }, wanted);
  if (!plan) return;
  const runs = Object.keys(plan.runs);
  const ids = [...runs, ...plan.unfinished];
  if (!ids.length) return toast(["Nothing is investigated.", ...leftOut(plan)].join("\n"), { failed: !plan.ok });
  const profiles = [...new Set(Object.values(plan.runs))].map((name) =>
    plan.unsandboxed.includes(name) ? `${name} (no sandbox)` : name,
  );
  const lines = [
    "An agent tries to write a failing test, and the project's check confirms it. No card is changed.",
    runs.length > 0 &&
      `This pays for ${counted(runs.length, "agent run")}, by ${profiles.join(", ")}. Each is stopped at ${money(plan.budget_usd)} or after ${span(plan.max_runtime_seconds)}.`,
    plan.unfinished.length > 0 && `To finish at no cost: ${counted(plan.unfinished.length, "card")}.`,
    ...leftOut(plan),
  ];
  if (await agrees(`Investigate ${counted(ids.length, "card")}?`, lines.filter(Boolean).join("\n"), "Investigate"))
    await startJob("/triage/investigate", { ids, fresh: cards.fresh });
}

export const InvestigateAll = ({ wanted }) =>
  currentProject() &&
  html`
    <${Button} icon=${icons.Search} disabled=${!mayInvestigate()} onClick=${() => investigate({ all: true }, wanted)}>
      Investigate bugs…
    <//>
  `;

export const InvestigationOutcome = () => html`
  <${JobNotice} job=${jobOf("investigate")} done=${outcomeOf} failed=${(job) => job.answer && outcomeOf(job)} />
`;

function outcomeOf({ state, answer }) {
  if (state === "cancelled") return "The investigation was cancelled. What it had found by then is kept.";
  const spent = agentSpending(answer.agent_spending);
  const sentences = [
    `Investigated ${counted(answer.cards.length, "card")}.`,
    ...tally(answer.cards.map((card) => card.outcome.replace("_", " "))),
    ...leftOut(answer),
    spent && `Agents: ${spent}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}
