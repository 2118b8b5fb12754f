import { html, icons, useLayoutEffect, useRef, useState } from "../../vendor/ui.js";
import { taskPath } from "../api.js";
import { Evidence } from "../backlog/evidence.js";
import { CardSuggestion, Related } from "../backlog/suggestion.js";
import { capital } from "../format.js";
import { Connection } from "../header.js";
import { useResource } from "../live.js";
import { ChangesSummary } from "../review/summary.js";
import { go } from "../route.js";
import { StatusIcon, TaskLink } from "../ui/badges.js";
import { Button, Icon, Notice, Section } from "../ui/controls.js";
import { Markdown } from "./markdown.js";
import { Activity } from "./activity.js";
import { Attention } from "./attention.js";
import { Dependencies } from "./dependencies.js";
import { Description } from "./description.js";
import { Title, Unsent } from "./editing.js";
import { LivePlan, PlaceInPlan } from "./plan.js";
import { Moves, Properties } from "./properties.js";
import { Proposal } from "./proposal.js";
import { LiveTranscripts } from "./transcripts.js";

export default function Drawer({ id }) {
  return id
    ? html`
        <${Frame}><${Content} key=${id} id=${id} /><//>
      `
    : null;
}

const close = () => go({ task: null });

function Frame({ children }) {
  const frame = useRef();
  const [opener] = useState(() => document.activeElement);
  useLayoutEffect(() => {
    frame.current.focus();
    // The board takes no focus until it is drawn without `inert`.
    return () => requestAnimationFrame(() => opener.focus());
  }, []);
  return html`
    <div class="scrim" onClick=${close} />
    <div class="drawer" role="dialog" aria-label="Task" tabindex="-1" ref=${frame}>${children}</div>
  `;
}

function Content({ id }) {
  const [isPlanning, setPlanning] = useState(false);
  const { data: card, error } = useResource(taskPath(id), {}, { every: isPlanning ? 700 : 5000 });
  useLayoutEffect(() => setPlanning(Boolean(card?.tile.is_being_planned)), [card]);
  const task = card?.task;
  return html`
    <div class="drawer-top">
      ${
        card?.tile.root &&
        html`
          <${TaskLink} task=${card.tile.root} />
          <${Icon} of=${icons.ArrowRight} size=${12} />
        `
      }
      <span class="id">${id}</span>
      ${
        task &&
        html`
          <span class="chip">
            <${StatusIcon} status=${task.status} />
            ${capital(task.status)}
          </span>
        `
      }
      <span class="grow" />
      <${Connection} />
      <${Button} quiet icon=${icons.X} label="Close" onClick=${close} />
    </div>
    <div class="drawer-body">
      <${Notice} tone="danger">${error?.status && capital(error.message)}<//>
      ${
        card &&
        html`
          <div class="drawer-main">
            <${Title} task=${task} />
            <${CardSuggestion} card=${card} />
            <${Attention} card=${card} />
            <${Unsent} card=${card} />
            <${ChangesSummary} card=${card} />
            <${LiveTranscripts} card=${card} />
            ${
              card.proposal
                ? html`
                    <${Proposal} card=${card} />
                  `
                : card.tile.is_root &&
                  html`
                    <${LivePlan} card=${card} />
                  `
            }
            <${Description} card=${card} />
            <${Evidence} card=${card} />
            ${
              task.result &&
              html`
                <${Section} title="Result"><${Markdown} text=${task.result} /><//>
              `
            }
            <${PlaceInPlan} card=${card} />
            <${Activity} card=${card} />
          </div>
          <div class="drawer-side">
            <${Properties} card=${card} />
            <${Moves} card=${card} />
            <${Dependencies} card=${card} />
            <${Related} card=${card} />
          </div>
        `
      }
    </div>
  `;
}
