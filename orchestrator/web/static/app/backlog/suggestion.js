// What triage suggests for a card, and the cards and files that bear on it.
import { html, icons } from "../../vendor/ui.js";
import { taskPath } from "../api.js";
import { capital, unmasked } from "../format.js";
import { useResource } from "../live.js";
import { linkProps } from "../route.js";
import { Assignee, Chip, Priority, Tags, TaskLink } from "../ui/badges.js";
import { Button, Icon, Section } from "../ui/controls.js";
import { AssessAgain } from "./assessing.js";
import { decide } from "./decisions.js";

const VERDICTS = {
  ready: ["Ready", "success", icons.CircleCheck],
  needs_information: ["Needs information", "warning", icons.CircleHelp],
  duplicate: ["Duplicate", "accent", icons.Copy],
  fixed: ["Fixed already", "accent", icons.CircleCheck],
  decline: ["Decline", "danger", icons.Ban],
};
const MOST_RELATED = 5;

export const closes = ({ verdict }) => ["duplicate", "fixed", "decline"].includes(verdict);

const isEmpty = ({ verdict, duplicate_of: original, waits_for: waitsFor, blocks, tags, priority }) =>
  !verdict && !original && ![...waitsFor, ...blocks, ...tags].length && priority === null;

// The card's own priority, and then the suggested one if that is another.
function Priorities({ suggestion: { own_priority: own, priority } }) {
  if (priority === null || priority === own)
    return html`
      <${Priority} level=${own} />
    `;
  const chip = (level) => html`
    <${Priority} level=${level} />
    <${Chip}>${!level && "No priority"}<//>
  `;
  return html`
    <span class="row suggested-priority" title="Its own priority, and the suggested one">
      ${chip(own)}
      <${Icon} of=${icons.ArrowRight} size=${12} />
      <span class="unseen">Suggested:</span>
      ${chip(priority)}
    </span>
  `;
}

export function Suggested({ suggestion }) {
  const { verdict, size, split, tags, assignee, is_outdated: isOutdated } = suggestion;
  const [label, tone, icon] = VERDICTS[verdict] ?? [];
  return html`
    <span class="row suggested">
      <${Chip} tone=${tone} icon=${icon}>${label}<//>
      <${Chip} tone="warning">${isOutdated && "Changed since"}<//>
      <${Priorities} suggestion=${suggestion} />
      <${Chip}>${size && capital(size)}<//>
      <${Chip} icon=${icons.Workflow}>${split && "Split it"}<//>
      <${Tags} tags=${tags} />
      <${Assignee} name=${assignee} />
    </span>
  `;
}

export function Suggestion({ suggestion, children }) {
  const { reason, citations, questions, titles, model } = suggestion;
  const links = [
    ...(suggestion.duplicate_of ? [["Duplicate of", suggestion.duplicate_of]] : []),
    ...suggestion.waits_for.map((id) => ["Waits for", id]),
    ...suggestion.blocks.map((id) => ["Blocks", id]),
  ];
  return html`
    <div class="panel stack suggestion" role="group" aria-label="Suggestion">
      <span class="muted">${model ? `Suggested by ${model}` : "Suggested without a model"}</span>
      ${
        isEmpty(suggestion)
          ? html`
              <p>Nothing on the board suggests a change.</p>
            `
          : html`
              <${Suggested} suggestion=${suggestion} />
            `
      }
      ${
        reason &&
        html`
          <p class="wrap">
            ${unmasked(reason.replace(/\bt_[0-9a-f]{8}\b/g, (id) => (titles[id] ? `“${titles[id]}”` : "another card")))}
          </p>
        `
      }
      ${citations.map(
        (citation) => html`
          <p class="path wrap">${unmasked(citation)}</p>
        `,
      )}
      ${links.map(
        ([relation, id]) => html`
          <p class="wrap">
            ${relation}
            <a ...${linkProps({ task: id })}>${titles[id] ?? "a deleted card"}</a>
          </p>
        `,
      )}
      ${
        questions.length > 0 &&
        html`
          <ul class="questions">
            ${questions.map(
              (question) => html`
                <li class="wrap">${unmasked(question)}</li>
              `,
            )}
          </ul>
        `
      }
      ${
        suggestion.is_outdated &&
        html`
          <p class="warning-text">
            The card has changed since this was suggested, so it must be assessed again before you accept.
          </p>
          <${AssessAgain} suggestion=${suggestion} />
        `
      }
      ${children}
    </div>
  `;
}

export function CardSuggestion({ card: { task, suggestion, proposal } }) {
  if (!suggestion) return null;
  if (task.status === "archived" && suggestion.state === "accepted" && closes(suggestion))
    return html`
      <div class="panel comment row">
        <span class="grow wrap">
          ${
            suggestion.duplicate_of
              ? html`
                  Closed as a duplicate of
                  <a ...${linkProps({ task: suggestion.duplicate_of })}>
                    ${suggestion.titles[suggestion.duplicate_of]}
                  </a>
                `
              : suggestion.verdict === "fixed"
                ? "It was closed as fixed already."
                : "It was declined."
          }
        </span>
        <${Button} icon=${icons.Undo2} onClick=${() => decide("undo", task.id)}>Take that back<//>
      </div>
    `;
  if (task.status !== "triage" || suggestion.state !== "suggested") return null;
  // Beside a proposal, nothing else may look like its Approve.
  if (proposal && isEmpty(suggestion)) return null;
  const shown = { [task.id]: suggestion.digest };
  return html`
    <${Suggestion} suggestion=${suggestion}>
      <div class="row">
        <${Button}
          primary=${!proposal}
          disabled=${suggestion.is_outdated}
          onClick=${() => decide("accept", task.id, { shown })}
        >
          ${closes(suggestion) ? "Close the card" : proposal ? "Accept the suggestion" : "Accept"}
        <//>
        <${Button} onClick=${() => decide("dismiss", task.id, { shown })}>
          ${closes(suggestion) ? "Keep it" : "Dismiss"}
        <//>
      </div>
    <//>
  `;
}

// A search of the board and the repository costs more than a card does, and its answer changes slowly.
export const useRelated = (id) => useResource(taskPath(id, "/related"), { limit: MOST_RELATED }, { rest: 10_000 });

export const LikelyDuplicate = ({ card }) =>
  card.likely_duplicate &&
  html`
    <${Chip} tone="accent">Likely duplicate<//>
  `;

export function RelatedFiles({ files }) {
  if (!files?.length) return null;
  return html`
    <${Section} title="Related files">
      <ul>
        ${files.map(
          ({ path }) => html`
            <li class="path">${unmasked(path)}</li>
          `,
        )}
      </ul>
    <//>
  `;
}

export function Related({ card: { task, tile, graph, links } }) {
  const related = useRelated(task.id).data;
  // The drawer shows the card's own plan and links already.
  const family = new Set([
    tile.root?.id,
    ...links.parents,
    ...links.children,
    ...(graph?.nodes.map((node) => node.id) ?? []),
  ]);
  const cards = related?.cards.filter((one) => !family.has(one.id)) ?? [];
  return html`
    ${
      cards.length > 0 &&
      html`
        <${Section} title="Related cards">
          ${cards.map(
            (one) => html`
              <div key=${one.id}>
                <${TaskLink} task=${one} />
                <${LikelyDuplicate} card=${one} />
              </div>
            `,
          )}
        <//>
      `
    }
    <${RelatedFiles} files=${related?.files} />
  `;
}
