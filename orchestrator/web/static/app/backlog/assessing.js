// Asking for suggestions. A model is asked only after a question, and what it cost is then shown.
import { html, icons } from "../../vendor/ui.js";
import { counted, modelSpending, money, number } from "../format.js";
import { isRunning, jobOf, startJob } from "../jobs.js";
import { useResource } from "../live.js";
import { automation } from "../state.js";
import { agrees } from "../ui/confirm.js";
import { Button } from "../ui/controls.js";
import { JobNotice } from "../ui/job.js";

const assess = (cards, useModel, wanted) => startJob("/triage", { ...cards, use_model: useModel }, wanted);

// `reads` says what the model is given.
async function askModel(cards, reads, wanted) {
  const { model, today } = automation.value;
  const spent =
    today.spent_usd === null
      ? "This model's price is not known."
      : `Planning has cost ${money(today.spent_usd)} today.`;
  const text = `${reads} ${spent} The daily limit does not stop this.`;
  if (await agrees(`Ask ${model.label}?`, text, "Ask")) await assess(cards, true, wanted);
}

const hasModel = () => Boolean(automation.value?.model.label);

export function AssessButtons({ wanted }) {
  const count = useResource("/counts", wanted, { rest: 1000 }).data?.triage ?? 0;
  const disabled = !count || isRunning("assess");
  const reads = `It reads up to ${counted(count, "card")} in triage, several in each request. A card that it has read, and that has not changed, costs nothing.`;
  return html`
    <${Button}
      disabled=${disabled}
      title="Finds duplicates, tags and links, at no cost"
      onClick=${() => assess({ all: true }, false, wanted)}
    >
      Suggest without a model
    <//>
    <${Button}
      icon=${icons.Sparkles}
      disabled=${disabled || !hasModel()}
      onClick=${() => askModel({ all: true }, reads, wanted)}
    >
      Ask the model…
    <//>
  `;
}

// For a card that has changed, as by new evidence. A model is asked only if one made the old suggestion.
export function AssessAgain({ suggestion: { id, model } }) {
  const cards = { ids: [id] };
  const again = () => (model && hasModel() ? askModel(cards, "It reads this card again.") : assess(cards, false));
  return html`
    <div class="row"><${Button} disabled=${isRunning("assess")} onClick=${again}>Assess it again<//></div>
  `;
}

export const AssessOutcome = () => html`
  <${JobNotice} job=${jobOf("assess")} done=${outcomeOf} failed=${(job) => job.answer && outcomeOf(job)} />
`;

function outcomeOf({ state, answer, request }) {
  if (state === "cancelled") return "Assessing was cancelled. The suggestions that were made by then are kept.";
  const failed = answer.cards.filter((card) => card.error);
  const assessed = answer.cards.length - failed.length;
  const sentences = [
    (assessed > 0 || !failed.length) && `Assessed ${counted(assessed, "card")}.`,
    answer.decided > 0 && `Decided already: ${number(answer.decided)}.`,
    answer.spending.calls ? `${answer.model}: ${modelSpending(answer.spending)}.` : "Nothing was spent.",
    request.use_model && !answer.model && "No model is set up, so only duplicates, tags and links are suggested.",
    failed.length > 0 && `The model gave no opinion on ${counted(failed.length, "card")}: ${failed[0].error}`,
  ];
  return sentences.filter(Boolean).join(" ");
}
