// Asking for suggestions. A model is asked only after a question, and what it cost is then shown.
import { html, icons, signal } from "../../vendor/ui.js";
import { request } from "../api.js";
import { counted, modelSpending, money, number } from "../format.js";
import { refresh, useResource } from "../live.js";
import { boardSlug } from "../route.js";
import { automation } from "../state.js";
import { agrees } from "../ui/confirm.js";
import { Button, Notice } from "../ui/controls.js";

// The last assessment that this page asked for, by board. It goes on while another view is open.
const runs = signal({});

async function assess(wanted, useModel) {
  const slug = boardSlug.peek();
  const show = (run) => (runs.value = { ...runs.value, [slug]: run });
  show({ isBusy: true });
  try {
    const answer = await request("POST", "/triage", { body: { all: true, use_model: useModel }, params: wanted });
    show({ answer, useModel });
  } catch (error) {
    show({ problem: error.message });
  }
  refresh();
}

export function AssessButtons({ wanted }) {
  const count = useResource("/counts", wanted, { rest: 1000 }).data?.triage;
  const { model, today } = automation.value ?? {};
  const disabled = !count || runs.value[boardSlug.value]?.isBusy;
  async function askModel() {
    const spent =
      today.spent_usd === null
        ? "This model's price is not known."
        : `Planning has cost ${money(today.spent_usd)} today.`;
    const text = `It reads up to ${counted(count, "card")} in triage, several in each request. A card that it has read, and that has not changed, costs nothing. ${spent} The daily limit does not stop this.`;
    if (await agrees(`Ask ${model.label}?`, text, "Ask")) await assess(wanted, true);
  }
  return html`
    <${Button}
      disabled=${disabled}
      title="Finds duplicates, tags and links, at no cost"
      onClick=${() => assess(wanted, false)}
    >
      Suggest without a model
    <//>
    <${Button} icon=${icons.Sparkles} disabled=${disabled || !model?.label} onClick=${askModel}>Ask the model…<//>
  `;
}

export function AssessOutcome() {
  const { isBusy, problem, answer, useModel } = runs.value[boardSlug.value] ?? {};
  if (isBusy)
    return html`
      <${Notice} tone="accent slim" icon=${icons.LoaderCircle}>
        Assessing the cards. Suggestions appear as they are made.
      <//>
    `;
  if (problem)
    return html`
      <${Notice} tone="danger slim" title="The cards were not all assessed">${problem}<//>
    `;
  if (!answer) return null;
  const failed = answer.cards.filter((card) => card.error);
  const sentences = [
    `Assessed ${counted(answer.cards.length, "card")}.`,
    answer.decided > 0 && `Decided already: ${number(answer.decided)}.`,
    answer.spending.calls ? `${answer.model}: ${modelSpending(answer.spending)}.` : "Nothing was spent.",
    useModel && !answer.model && "No model is set up, so only duplicates, tags and links are suggested.",
    failed.length > 0 && `The model gave no opinion on ${counted(failed.length, "card")}: ${failed[0].error}`,
  ];
  return html`
    <${Notice}
      tone=${failed.length ? "danger slim" : "slim"}
      icon=${failed.length ? icons.CircleAlert : icons.CircleCheck}
    >
      ${sentences.filter(Boolean).join(" ")}
    <//>
  `;
}
