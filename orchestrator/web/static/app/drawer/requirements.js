// How a plan covers its document. A requirement that no task has is a gap.
import { html, icons, useState } from "../../vendor/ui.js";
import { counted, number, titleAndBody, unmasked } from "../format.js";
import { Button, Hint, Icon } from "../ui/controls.js";
import { Menu } from "../ui/menu.js";
import { nameOf } from "./plan-tree.js";

const GAPS_SHOWN = 5;

const having = (requirements, wanted) => requirements.filter(({ status }) => status === wanted);

// A task has a requirement if its body quotes it on a line of its own.
export const withQuote = (body, { text }) => `${body ?? ""}\n\n## Requirements\n- ${text}`.trim();
export const taskFor = (gap, words) => ({ title: titleAndBody(gap.text).title, body: withQuote(words, gap) });

// `actions(requirement)` gives the controls for one that has no task.
export function Requirements({ requirements, actions }) {
  const [isAll, setAll] = useState(false);
  if (!requirements.length) return null;
  const [gaps, aside, quoted, alike] = ["gap", "set_aside", "quoted", "alike"].map((one) => having(requirements, one));
  const tally = [
    quoted.length && `${number(quoted.length)} quoted in a task`,
    alike.length && `${number(alike.length)} matched to a task by their words only`,
  ].filter(Boolean);
  const row = (one) => html`
    <li key=${one.id} class="requirement">
      <span class="grow wrap" dir="auto">${unmasked(one.text)}</span>
      <span class="row">${actions(one)}</span>
    </li>
  `;
  const hidden = isAll ? 0 : Math.max(0, gaps.length - GAPS_SHOWN);
  return html`
    ${
      gaps.length > 0 &&
      html`
        <section id="gaps" class="panel gaps warning" aria-label="Gaps" tabindex="-1">
          <h3>
            <${Icon} of=${icons.TriangleAlert} size=${16} />
            ${counted(gaps.length, "requirement")} ${gaps.length === 1 ? "has" : "have"} no task
          </h3>
          <ul>
            ${gaps.slice(0, gaps.length - hidden).map(row)}
            ${
              hidden > 0 &&
              html`
                <li class="requirement">
                  <${Button} quiet onClick=${() => setAll(true)}>Show ${number(hidden)} more<//>
                </li>
              `
            }
          </ul>
        </section>
      `
    }
    <${Hint}>${tally.length > 0 && `Of ${counted(requirements.length, "requirement")}: ${tally.join(", ")}.`}<//>
    ${
      aside.length > 0 &&
      html`
        <details class="set-aside">
          <summary class="muted">${number(aside.length)} set aside, as asking for no work</summary>
          <ul class="panel">
            ${aside.map(row)}
          </ul>
        </details>
      `
    }
  `;
}

// An epic's requirement counts only once one of its tasks has it, so no epic is offered.
export function GiveTo({ nodes, among, disabled, onChoose }) {
  const takers = among.filter((id) => !nodes.some(({ part_of }) => part_of === id));
  const options = takers.map((id) => [id, nameOf(nodes, id)]);
  return (
    takers.length > 0 &&
    html`
      <${Menu} label="Give to" options=${options} disabled=${disabled} onChoose=${onChoose} />
    `
  );
}

export function GapCount({ requirements }) {
  const { length } = having(requirements, "gap");
  function show() {
    const list = document.getElementById("gaps");
    list.focus({ preventScroll: true });
    list.scrollIntoView({ block: "center" });
  }
  return (
    length > 0 &&
    html`
      <button class="pill warning" title="Requirements that no task has" onClick=${show}>
        <${Icon} of=${icons.TriangleAlert} />
        ${counted(length, "gap")}
      </button>
    `
  );
}
