// A problem's remedies. The server says which have a button, and what each button does.
import { html } from "../vendor/ui.js";
import { act, ask, change, move, send } from "./actions.js";
import { taskPath } from "./api.js";
import { capital } from "./format.js";
import { go, route } from "./route.js";
import { automation, reviewFirst } from "./state.js";
import { Button } from "./ui/controls.js";

// Where automation may plan the card, only what the card itself holds can be promised.
export const isPreviewed = (card) => card.preview || (automation.value?.auto_decompose === false && reviewFirst.value);
export const plan = (card, verb) => ask(card.task, verb, verb === "replan" ? {} : { preview: isPreviewed(card) });

// A control of the drawer is marked with its `data-place`.
async function open(id, place) {
  if (["review", "settings"].includes(place)) return go({ view: place, of: place === "review" && id, task: null });
  if (route.peek().task !== id) go({ task: id });
  for (let tries = 0; place && tries < 40; tries++) {
    await new Promise((later) => setTimeout(later, 50));
    const control = document.querySelector(`.drawer [data-place="${place}"]`);
    if (control) return (control.focus(), control.matches("button") && control.click());
  }
}

async function carryOut({ subjects: [id, other], button: { action, target } }) {
  if (action === "open") return open(id, target);
  if (action === "post") return act(id, target);
  if (action === "hold") return change(id, { held: true });
  if (action === "unlink") return send("DELETE", "/links", null, { parent_id: id, child_id: other });
  const card = await send("GET", taskPath(id));
  return card && (action === "move" ? move([card.tile], target) : plan(card, target));
}

// The card that is open needs no button to open it.
const isHere = ({ subjects, button }) =>
  button?.action === "open" && !button.target && subjects[0] === route.value.task;

export const Remedies = ({ remedies, onUse }) =>
  remedies
    ?.filter((one) => !isHere(one))
    .map((one) =>
      one.button
        ? html`
            <${Button} title=${one.purpose || null} onClick=${() => (onUse?.(), carryOut(one))}>${one.button.label}<//>
          `
        : html`
            <span class="wrap">
              ${one.purpose && `${one.purpose}: `}${
                one.command
                  ? html`
                      <code>${one.command}</code>
                    `
                  : `${one.purpose ? one.rest : capital(one.rest)}.`
              }
            </span>
          `,
    );
