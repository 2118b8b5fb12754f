// Triage of a backlog: the suggestions in the order in which to do the work, and one key for each decision.
import { html, icons, useEffect, useLayoutEffect, useRef, useState } from "../../vendor/ui.js";
import { taskPath } from "../api.js";
import { sendDraft, useDraft } from "../draft.js";
import { Markdown } from "../drawer/markdown.js";
import { counted, number, unmasked } from "../format.js";
import { useResource } from "../live.js";
import { go, linkProps } from "../route.js";
import { filters } from "../state.js";
import { StatusIcon, Tags } from "../ui/badges.js";
import { Icon, Notice, Section } from "../ui/controls.js";
import { TaskPicker } from "../ui/picker.js";
import { AssessButtons, AssessOutcome } from "./assessing.js";
import { useDecisions } from "./decisions.js";
import { Evidence } from "./evidence.js";
import { InvestigateAll, InvestigationOutcome, investigate, mayInvestigate } from "./investigating.js";
import { Keyed, useKeys } from "./keys.js";
import { StartAccepted } from "./starting.js";
import { LikelyDuplicate, RelatedFiles, Suggested, Suggestion, closes, useRelated } from "./suggestion.js";

const ROWS_A_PAGE = 100;

export default function BacklogView() {
  const wanted = { tenant: filters.value.tenant };
  const { data, error } = useResource("/triage", wanted, { rest: 500 });
  const [chosenId, choose] = useState(null);
  const [most, setMost] = useState(ROWS_A_PAGE);
  const { waiting, unsaved, last, news, make, undo } = useDecisions(data?.cards, choose);
  // If the chosen card leaves by another hand, none takes its place: the next key was meant for that card.
  const position = chosenId === null ? 0 : (waiting?.findIndex((card) => card.id === chosenId) ?? 0);
  const current = waiting?.[position];
  // Pinned, so that a new suggestion at the top never takes the place of the card that is being read.
  useEffect(() => void (current && choose((id) => id ?? current.id)), [current?.id]);
  const list = useRef();
  useLayoutEffect(() => {
    const row = list.current?.querySelector("[aria-current]");
    row?.scrollIntoView({ block: "nearest" });
    if (list.current?.contains(document.activeElement)) row?.focus();
  }, [current?.id]);
  const step = (by) =>
    Object.assign(() => waiting?.[position + by] && choose(waiting[position + by].id), { repeats: true });
  useKeys({ j: step(1), ArrowDown: step(1), k: step(-1), ArrowUp: step(-1), u: undo });
  function onDecide(...decision) {
    choose((waiting[position + 1] ?? waiting[position - 1])?.id ?? null);
    return make(current, ...decision);
  }
  const shown = waiting?.slice(0, Math.max(most, position + 10));
  return html`
    <div class="backlog">
      <div class="stack backlog-top">
        <div class="row">
          <h1>Triage</h1>
          <span class="grow muted">
            ${waiting?.length > 0 && `${number(waiting.length)} to decide`}${wanted.tenant && ` for ${wanted.tenant}`}
          </span>
          <${AssessButtons} wanted=${wanted} />
          <${InvestigateAll} wanted=${wanted} />
          <${StartAccepted} wanted=${wanted} disabled=${unsaved > 0} />
        </div>
        <${AssessOutcome} />
        <${InvestigationOutcome} />
        <${Notice} tone="danger" title="The suggestions cannot be read">${error?.message}<//>
      </div>
      ${
        waiting?.length
          ? html`
              <div class="backlog-panes">
                <ol class="backlog-list" aria-label="Cards to decide on" ref=${list}>
                  ${shown.map(
                    (card) => html`
                      <li key=${card.id}>
                        <button
                          aria-current=${card === current ? "true" : null}
                          tabindex=${card === (current ?? shown[0]) ? 0 : -1}
                          onClick=${() => choose(card.id)}
                        >
                          <strong class="clamp" dir="auto">${unmasked(card.title)}</strong>
                          <${Suggested} suggestion=${card} />
                        </button>
                      </li>
                    `,
                  )}
                  ${
                    waiting.length > shown.length &&
                    html`
                      <li>
                        <button class="muted" onClick=${() => setMost(shown.length + ROWS_A_PAGE)}>
                          Show more: ${counted(waiting.length - shown.length, "card")} left
                        </button>
                      </li>
                    `
                  }
                </ol>
                ${
                  current
                    ? html`
                        <${Detail} key=${current.id} suggestion=${current} onDecide=${onDecide} />
                      `
                    : html`
                        <p class="empty muted">Choose a card, or press J.</p>
                      `
                }
              </div>
            `
          : html`
              <div class="page">
                ${
                  waiting &&
                  html`
                    <div class="empty">
                      <${Icon} of=${icons.ListChecks} size=${28} />
                      <strong>No suggestion waits</strong>
                      <p>
                        Have the cards in triage assessed, and then accept or close each with one key. You can also
                        <a ...${linkProps({ view: "transfer" })}>import a backlog.</a>
                      </p>
                    </div>
                  `
                }
              </div>
            `
      }
      <div class="backlog-foot">
        <span class="grow clamp muted" role="status">
          ${unsaved ? `Saving ${counted(unsaved, "decision")}…` : (news ?? "J and K move between cards.")}
        </span>
        <${Keyed} letter="U" disabled=${!last} onClick=${undo}>Undo<//>
      </div>
    </div>
  `;
}

function Detail({ suggestion, onDecide }) {
  const { id, title } = suggestion;
  const card = useResource(taskPath(id), {}, { rest: 2000 }).data;
  const related = useRelated(id).data;
  const [reason, setReason] = useDraft(`${id}:closing`);
  const [picked, setPicked] = useState(null);
  const chooser = useRef();
  const suggested = suggestion.duplicate_of && {
    id: suggestion.duplicate_of,
    title: suggestion.titles[suggestion.duplicate_of],
  };
  // Never a related card by itself, since those arrive later than a quick key may.
  const original = picked ?? suggested;
  const found = related?.cards ?? [];
  const candidates = [...found, ...(original && !found.some((one) => one.id === original.id) ? [original] : [])];
  const named = `“${title}”`;
  const isOverruled = suggested && original.id !== suggested.id;
  const shown = { [id]: suggestion.digest };

  const close = (said, more, verb = "close") =>
    sendDraft(`${id}:closing`, (typed) => onDecide(verb, said, { reason: typed, ...more }));
  const asDuplicate = original && `Closed ${named} as a duplicate of “${original.title}”.`;
  const decline = () => close(`Declined ${named}.`);
  const dismiss = () => onDecide("dismiss", `Dismissed the suggestion for ${named}.`, { shown });
  function accept() {
    if (suggestion.is_outdated) return;
    if (isOverruled) markDuplicate();
    else if (closes(suggestion)) close(suggested ? asDuplicate : `Closed ${named}.`, { shown }, "accept");
    else onDecide("accept", `Accepted the suggestion for ${named}.`, { shown });
  }
  function markDuplicate() {
    if (original) close(asDuplicate, { duplicate_of: original.id });
    else chooser.current.querySelector("input").focus();
  }
  const digits = Object.fromEntries(candidates.map((one, index) => [index + 1, () => setPicked(one)]));
  const lookInto = () => mayInvestigate() && investigate({ ids: [id], fresh: true });
  const open = () => go({ task: id });
  useKeys({ a: accept, d: markDuplicate, x: decline, s: dismiss, i: lookInto, o: open, ...digits });
  return html`
    <article class="backlog-card" aria-label=${title}>
      <div class="backlog-text" tabindex="0">
        <div class="row">
          <h2 class="title grow" dir="auto">${unmasked(title)}</h2>
          ${
            mayInvestigate() &&
            html`
              <${Keyed} quiet letter="I" onClick=${lookInto}>Investigate…<//>
            `
          }
          <${Keyed} quiet letter="O" onClick=${open}>Open<//>
        </div>
        ${
          card?.tile.tags.length > 0 &&
          html`
            <div class="row">
              <${Tags} tags=${card.tile.tags} />
            </div>
          `
        }
        <${Suggestion} suggestion=${suggestion}>
          <${Notice} tone="accent slim" icon=${icons.Copy}>
            ${isOverruled && `You chose another original: “${original.title}”.`}
          <//>
        <//>
        <${Markdown} text=${card?.task.body} />
        <${Evidence} card=${card} />
        <${Section} title="If it is a duplicate, of which card?">
          <div class="stack originals" ref=${chooser}>
            ${candidates.map(
              (one, index) => html`
                <label key=${one.id}>
                  <input
                    type="radio"
                    name="original"
                    checked=${one.id === original?.id}
                    onChange=${() => setPicked(one)}
                  />
                  <kbd aria-hidden="true" data-key=${index + 1} />
                  <${StatusIcon} status=${one.status} />
                  <span class="clip grow">${one.title}</span>
                  <${LikelyDuplicate} card=${one} />
                </label>
              `,
            )}
            <${TaskPicker} label="Find another card" draft="${id}:original" without=${[id]} onPick=${setPicked} />
          </div>
        <//>
        <${RelatedFiles} files=${related?.files} />
      </div>
      <div class="row backlog-keys">
        <input
          aria-label="Reason for closing"
          placeholder="Reason for closing (optional)"
          value=${reason ?? ""}
          onInput=${(event) => setReason(event.target.value)}
          onKeyDown=${(event) => event.key === "Enter" && !event.isComposing && event.target.blur()}
        />
        <${Keyed} letter="S" onClick=${dismiss}>Dismiss<//>
        <${Keyed} letter="X" onClick=${decline}>Decline<//>
        <${Keyed} letter="D" onClick=${markDuplicate}>Duplicate<//>
        <${Keyed} primary letter="A" disabled=${suggestion.is_outdated} onClick=${accept}>
          ${closes(suggestion) ? "Accept, and close" : "Accept"}
        <//>
      </div>
    </article>
  `;
}
