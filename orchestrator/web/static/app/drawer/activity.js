import { html, signal, useEffect, useLayoutEffect, useRef, useState } from "../../vendor/ui.js";
import { act } from "../actions.js";
import { taskPath } from "../api.js";
import { capital, money, number, span } from "../format.js";
import { useResource } from "../live.js";
import { now } from "../state.js";
import { Age, Assignee, Chip } from "../ui/badges.js";
import { Button, Hint } from "../ui/controls.js";
import { Markdown } from "./markdown.js";
import { Reply } from "./editing.js";

const SHOWN = 20;
const LOG_BYTES = 100_000;
const ESCAPES = new RegExp(`${String.fromCharCode(27)}\\[[0-9;?]*[A-Za-z]`, "g");
const RESTORABLE = ["rejected", "superseded", "stale", "undone"];
const TABS = { Comments, Events, Runs, Log, History, Calls };
const tab = signal("Comments");

// A log's lines as a terminal would leave them: a progress bar returns to the start of its line, and writes over it.
export const linesOf = (log) =>
  log.content
    .replace(ESCAPES, "")
    .split("\n")
    .map((line) => line.split("\r").findLast((part) => part.trim()) ?? "");

export function showTab(name) {
  tab.value = name;
  document.getElementById(`tab-${name}`).focus();
}

export function Activity({ card }) {
  useEffect(() => () => (tab.value = "Comments"), []);
  const counts = { Comments: card.comments.length, Runs: card.runs.length, Calls: card.spending.calls };
  const names = Object.keys(TABS);
  function onKeyDown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) showTab(names.at((names.indexOf(tab.value) + step) % names.length));
  }
  return html`
    <div class="section">
      <div class="tabs" role="tablist" aria-label="Activity" onKeyDown=${onKeyDown}>
        ${names.map(
          (name) => html`
            <button
              id="tab-${name}"
              data-place=${name.toLowerCase()}
              role="tab"
              aria-selected=${tab.value === name}
              tabindex=${tab.value === name ? 0 : -1}
              onClick=${() => showTab(name)}
            >
              ${name}
              ${
                counts[name] > 0 &&
                html`
                  <span class="muted">${counts[name]}</span>
                `
              }
            </button>
          `,
        )}
      </div>
      <div class="stack" role="tabpanel" aria-labelledby="tab-${tab.value}"><${TABS[tab.value]} card=${card} /></div>
    </div>
  `;
}

// What an empty tab says.
const none = (text) => html`
  <${Hint}>${text}<//>
`;

function Latest({ items, draw }) {
  const [isAll, setAll] = useState(false);
  const hidden = isAll ? 0 : Math.max(0, items.length - SHOWN);
  return html`
    ${
      hidden > 0 &&
      html`
        <div><${Button} quiet onClick=${() => setAll(true)}>Show ${number(hidden)} earlier<//></div>
      `
    }${items.slice(hidden).map(draw)}
  `;
}

const ROLES = { agent: "agent", outsider: "outsider", derived: "agent, from an outsider's text" };

function Comments({ card: { task, comments } }) {
  const draw = (comment) => html`
    <article key=${comment.id} class=${comment.is_note ? "comment note" : "comment panel"}>
      <div class="row">
        <${Assignee} name=${comment.author || "?"} />
        <${Chip}>${ROLES[comment.role]}<//>
        ${
          comment.delivered &&
          html`
            <span class="chip">delivered</span>
          `
        }
        <${Age} since=${comment.created_at} />
      </div>
      <${Markdown} text=${comment.body} />
    </article>
  `;
  return html`
    <${Latest} items=${comments} draw=${draw} />
    <${Reply}
      task=${task}
      name="comment"
      label="Write a comment"
      action="Comment"
      onSend=${(body) => act(task.id, "comments", { body })}
    />
  `;
}

// A subtask's first event repeats its root's request, for workers that Hermes starts.
function facts(payload) {
  if (typeof payload !== "object") return String(payload);
  const told = Object.entries(payload ?? {}).filter(
    ([name, value]) => value !== null && value.length !== 0 && name !== "part_of_request",
  );
  return told
    .map(
      ([name, value]) => `${name.replaceAll("_", " ")}: ${typeof value === "string" ? value : JSON.stringify(value)}`,
    )
    .join(" · ");
}

function Events({ card }) {
  const draw = (event) => html`
    <div class="event" key=${event.id}>
      <strong>${capital(String(event.kind).replaceAll("_", " "))}</strong>
      <span class="muted grow wrap">${facts(event.payload)}</span>
      <${Age} since=${event.created_at} />
    </div>
  `;
  return html`
    <${Latest} items=${card.events} draw=${draw} />
  `;
}

function used({ input_tokens: fresh, cached_tokens: cached, output_tokens: output, usd, billing }) {
  const tokens = fresh !== null && `${number(fresh + cached + output)} tokens`;
  return [tokens, billing === "subscription" ? "subscription" : usd !== null && money(usd)].filter(Boolean).join(" · ");
}

function Runs({ card: { runs, usage } }) {
  if (!runs.length) return none("It has not been run.");
  const tone = (run) =>
    ({ completed: "success", delegated: "accent", reclaimed: "", blocked: "warning" })[run.outcome] ??
    (run.outcome ? "danger" : "accent");
  const draw = (run) => html`
    <div class="panel comment" key=${run.id}>
      <div class="row">
        <strong>Attempt ${runs.indexOf(run) + 1}</strong>
        <${Chip} tone=${tone(run)}>${(run.outcome ?? run.status).replaceAll("_", " ")}<//>
        <${Assignee} name=${run.profile} />
        <span class="grow" />
        <span class="muted">${usage.filter((one) => one.run_id === run.id).map(used)}</span>
        <span class="muted">took ${span((run.ended_at ?? now.value) - run.started_at)} ·</span>
        <${Age} since=${run.started_at} />
      </div>
      <${Markdown} text=${run.summary} />
      ${
        run.error &&
        html`
          <pre class="plain danger-text">${run.error}</pre>
        `
      }
      ${
        run.metadata &&
        html`
          <pre class="plain">${JSON.stringify(run.metadata, null, 2)}</pre>
        `
      }
    </div>
  `;
  return html`
    <${Latest} items=${runs} draw=${draw} />
  `;
}

function Log({ card: { task } }) {
  const log = useResource(
    taskPath(task.id, "/log"),
    { tail: LOG_BYTES, transcript: true },
    { every: task.status === "running" ? 1000 : null },
  ).data;
  const box = useRef();
  const follows = useRef(true);
  useLayoutEffect(() => void (follows.current && box.current?.scrollTo(0, box.current.scrollHeight)), [log]);
  // The tab's panel begins below the fold, so the end of the log would be out of sight.
  useLayoutEffect(() => void box.current?.scrollIntoView({ block: "nearest" }), [Boolean(log?.content)]);
  const onScroll = ({ target }) =>
    (follows.current = target.scrollHeight - target.scrollTop - target.clientHeight < 20);
  if (!log?.content)
    return log && none(log.exists ? "The worker has written nothing." : "No worker has run this task.");
  return html`
    <${Hint}>${log.truncated && `The end of ${log.path}`}<//>
    <pre class="plain log" tabindex="0" ref=${box} onScroll=${onScroll}>${linesOf(log).join("\n")}</pre>
  `;
}

function History({ card: { task } }) {
  const history = useResource(taskPath(task.id, "/history")).data;
  if (!history?.plans.length && !history?.originals.length) return history && none("It has had no plan.");
  return html`
    ${history.originals.map(
      ({ title, body }) => html`
        <div class="panel comment">
          <span class="eyebrow">Earlier words</span>
          <strong>${title}</strong>
          <${Markdown} text=${body} />
        </div>
      `,
    )}
    ${history.plans.map(
      (plan) => html`
        <details class="panel comment" key=${plan.revision}>
          <summary>
            Revision ${plan.revision}: ${plan.verb} by ${plan.model}
            <${Chip} tone=${plan.state === "live" ? "success" : ""}>${plan.state}<//>
          </summary>
          ${
            RESTORABLE.includes(plan.state) &&
            plan.tasks.length > 0 &&
            (plan.verb === "replan" ? !["done", "archived"].includes(task.status) : task.status === "triage") &&
            html`
              <div>
                <${Button} onClick=${() => act(task.id, "restore", { revision: plan.revision })}>Propose this again<//>
              </div>
            `
          }
          ${plan.questions.map(
            (question) => html`
              <p>${question}</p>
            `,
          )}
          ${plan.tasks.map(
            (step) => html`
              <div>
                <strong>${step.title}</strong>
                <span class="muted">${step.assignee}</span>
                <${Markdown} text=${step.body} />
              </div>
            `,
          )}
        </details>
      `,
    )}
  `;
}

function Calls({ card: { task } }) {
  const calls = useResource(taskPath(task.id, "/calls"), {}, { rest: 1000 }).data?.calls;
  if (!calls?.length) return calls && none("No model has been asked about it.");
  const tokens = (count) => (count === null ? "?" : number(count));
  return calls.map(
    (call) => html`
      <details class="panel comment" key=${call.id}>
        <summary>
          ${capital(call.purpose)} · ${call.model} · ${tokens(call.input_tokens)} in, ${tokens(call.output_tokens)} out
          <${Chip} tone=${call.error ? "danger" : ""}>${call.outcome}<//>
        </summary>
        ${[...call.request, { role: "reply", content: call.reply ?? call.error ?? "" }].map(
          ({ role, content }) => html`
            <span class="eyebrow">${role}</span>
            <pre class="plain">${content}</pre>
          `,
        )}
      </details>
    `,
  );
}
