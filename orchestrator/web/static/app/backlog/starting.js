// Starting the cards whose suggestions a person has accepted.
import { html, icons, useState } from "../../vendor/ui.js";
import { mayStart, send } from "../actions.js";
import { counted, number, unmasked } from "../format.js";
import { useResource } from "../live.js";
import { isAutomatic } from "../state.js";
import { Assignee, Priority } from "../ui/badges.js";
import { Modal } from "../ui/confirm.js";
import { Button, Form, Hint } from "../ui/controls.js";
import { toast, toastProblem } from "../ui/toasts.js";

export function StartAccepted({ wanted, disabled }) {
  const count = useResource("/triage/start", wanted, { rest: 1000 }).data?.cards.length;
  // The list stays as it was when it was opened, so that no card joins it unread.
  const [shown, show] = useState(null);
  const open = async () => show((await send("GET", "/triage/start", null, wanted))?.cards);
  return html`
    ${
      count > 0 &&
      html`
        <${Button} icon=${icons.Play} disabled=${disabled} onClick=${open}>Start ${number(count)} accepted…<//>
      `
    }
    ${
      shown?.length > 0 &&
      html`
        <${StartingOrder} cards=${shown} onClose=${() => show(null)} />
      `
    }
  `;
}

function StartingOrder({ cards, onClose }) {
  async function start() {
    const ids = cards.map((card) => card.id);
    const answer = (await mayStart(ids)) && (await send("POST", "/triage/start", { ids }));
    if (!answer) return;
    onClose();
    const started = answer.cards.filter((card) => card.started).length;
    const planned = answer.cards.length - started;
    const sentences = [
      started && `Started ${counted(started, "card")}.`,
      planned && `Released ${counted(planned, "card")} to be planned.`,
    ];
    if (answer.cards.length) toast(sentences.filter(Boolean).join(" "));
    for (const [id, problem] of Object.entries(answer.problems)) toastProblem(problem, [id]);
  }
  const planner = isAutomatic.value
    ? "Automation plans those that need it, within your daily limits."
    : "Automation is not planning now, so those that need a plan stay in triage until you ask for one.";
  return html`
    <${Modal} title="Start ${counted(cards.length, "card")}, in this order?" onClose=${onClose}>
      <${Form} class="stack" onSubmit=${start}>
        <ol class="panel rows starting" tabindex="0" aria-label="Cards to start">
          ${cards.map(
            (card) => html`
              <li key=${card.id} class="stack">
                <strong class="clamp" dir="auto">${unmasked(card.title)}</strong>
                <span class="row suggested">
                  <${Priority} level=${card.priority} />
                  <${Assignee} name=${card.assignee} />
                </span>
                <span class="muted">
                  ${card.why_planned ? `Needs a plan first: ${card.why_planned}.` : "Starts as it is."}
                </span>
              </li>
            `,
          )}
        </ol>
        <${Hint}>${cards.some((card) => card.why_planned) && planner}<//>
        <div class="row end">
          <${Button} onClick=${onClose}>Cancel<//>
          <${Button} primary type="submit">Start<//>
        </div>
      <//>
    <//>
  `;
}
