import { html } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { request } from "../api.js";
import { useField } from "../draft.js";
import { agentSpending, capital, counted, money, number } from "../format.js";
import { useResource } from "../live.js";
import { linkProps } from "../route.js";
import { automation } from "../state.js";
import { Form, Message, Notice, ProfileSelect, Section, Select, TextArea } from "../ui/controls.js";
import { FieldNotice, SaveOrDiscard, SavedInput } from "../ui/fields.js";
import { Profiles } from "./profiles.js";
import { Project } from "./project.js";
import { Sandbox } from "./sandbox.js";
import { Setting } from "./setting.js";

const DEAREST = 5;

export default function Settings() {
  const { data: settings, error } = useResource("/orchestration", {}, { every: 10_000 });
  return html`
    <div class="page">
      <div class="page-body">
        <h1>Settings</h1>
        <${Notice} tone="warning">${!settings && error && `${error.message} The page keeps trying.`}<//>
        <${Project} />
        <${Sandbox} />
        ${
          settings &&
          html`
            <${Orchestration} settings=${settings} />
            <${Spending} settings=${settings} />
          `
        }
        <${Profiles} />
        <${HouseRules} />
        <p class="muted">
          Everything here is also in the
          <a href="/docs">REST API</a>
          .
        </p>
      </div>
    </div>
  `;
}

const set =
  (key, read = (value) => value) =>
  (value) =>
    send("PUT", "/orchestration", { [key]: read(value) });

function Orchestration({ settings }) {
  const approvals = [
    ["risky", "Risky plans"],
    ["always", "Every plan"],
    ["never", "No plan"],
  ];
  const approve = (value) =>
    send("PUT", "/orchestration", {
      plan_approval: value,
      auto_promote_children: settings.auto_promote_children ? null : true,
    });
  const paused = settings.auto_decompose && automation.value?.auto_paused_because;
  return html`
    <${Section} title="Orchestration">
      <div class="panel rows">
        <${Setting}
          name="Mode"
          help=${paused ? `Paused: ${paused}` : "In Auto, the dispatcher plans every card that lands in triage."}
        >
          <${Select}
            value=${settings.auto_decompose}
            options=${[
              [true, "Auto"],
              [false, "Manual"],
            ]}
            onChoose=${set("auto_decompose", JSON.parse)}
          />
        <//>
        <${Setting} name="Ask me to approve" help="A plan is risky if a step deletes, deploys, pays or sends.">
          <${Select}
            value=${settings.auto_promote_children ? settings.plan_approval : "always"}
            options=${approvals}
            onChoose=${approve}
          />
        <//>
        <${Setting} name="Orchestrator profile" help="Judges a plan's result when its tasks are done.">
          <${ProfileSelect}
            none="The card's own, or ${settings.active_profile}"
            value=${settings.orchestrator_profile}
            onChoose=${set("orchestrator_profile")}
          />
        <//>
        <${Setting} name="Default assignee" help="Takes a task for which the model names no known profile.">
          <${ProfileSelect}
            none="The card's own, or ${settings.active_profile}"
            value=${settings.default_assignee}
            onChoose=${set("default_assignee")}
          />
        <//>
      </div>
    <//>
  `;
}

function Limit({ name, settings, ...rest }) {
  const store = (text) =>
    request("PUT", "/orchestration", { body: { [name]: text, based_on: { [name]: settings[name] } } });
  return html`
    <${SavedInput} draft=${name} value=${settings[name]} store=${store} ...${rest} />
  `;
}

function Spending({ settings }) {
  const cost = useResource("/cost", { days: 30 }, { rest: 2000 }).data;
  if (!automation.value) return null;
  const { model, today } = automation.value;
  const dearest = cost?.by_card
    .filter((card) => card.title)
    .toSorted((a, b) => b.cost_usd - a.cost_usd || b.input_tokens - a.input_tokens)
    .slice(0, DEAREST);
  const row = (name, sums) => html`
    <tr>
      <td>${name}</td>
      <td>${number(sums.calls)}</td>
      <td>${number(sums.input_tokens + sums.output_tokens)}</td>
      <td>${money(sums.cost_usd)}</td>
    </tr>
  `;
  return html`
    <${Section} title="Model and spending">
      <${Notice} tone="warning">${today.problem && `${capital(today.problem)}, so automation is paused.`}<//>
      <div class="panel rows">
        <div class="setting">
          <span class="grow">
            <strong>${model.label ?? "No model"}</strong>
            <span class="muted">
              <${Message}
                text=${model.problem ?? `Why this one: ${model.why}. To change it: \`triago config set model PROVIDER:NAME\``}
              />
            </span>
          </span>
        </div>
        <${Setting}
          name="Daily limit in dollars"
          help="Spent today, on all boards: ${money(today.spent_usd)}. This covers planning and judging."
        >
          <${Limit} name="daily_spend_usd" inputmode="decimal" settings=${settings} />
        <//>
        <${Setting}
          name="Daily limit for agents"
          help="Billed today, on all boards: ${money(today.agents_billed_usd)}. Subscriptions do not count."
        >
          <${Limit} name="daily_agent_usd" inputmode="decimal" settings=${settings} />
        <//>
        <${Setting} name="Daily automatic calls" help="${counted(today.automatic_calls, "call")} so far today.">
          <${Limit} name="daily_auto_calls" inputmode="numeric" settings=${settings} />
        <//>
      </div>
      ${
        cost?.agents.runs > 0 &&
        html`
          <p>Agents on this board, in the last 30 days: ${agentSpending(cost.agents)}.</p>
        `
      }
      ${
        cost?.calls > 0 &&
        html`
          <table class="panel sums">
            <thead>
              <tr>
                <th>This board, last 30 days</th>
                <th>Calls</th>
                <th>Tokens</th>
                <th>Cost</th>
              </tr>
            </thead>
            <tbody>
              ${cost.by_model.map((sums) => row(sums.model, sums))}${dearest.map((card) =>
                row(
                  html`
                    <a ...${linkProps({ task: card.task_id })}>${card.title}</a>
                  `,
                  card,
                ),
              )}
            </tbody>
          </table>
        `
      }
    <//>
  `;
}

function HouseRules() {
  const rules = useResource("/house-rules", {}, { every: 10_000 }).data;
  const edit = useField("house-rules", rules?.text, (text, basedOn) =>
    request("PUT", "/house-rules", { body: { text, based_on: basedOn } }),
  );
  return (
    rules &&
    html`
      <${Section} title="House rules of this board">
        <${Form} class="stack" onSubmit=${edit.save}>
          <${FieldNotice} ...${edit} />
          <${TextArea}
            class="long"
            aria-label="House rules"
            placeholder="What every plan must respect, such as: each change needs a test."
            value=${edit.text}
            onText=${edit.type}
          />
          ${
            edit.isChanged &&
            html`
              <div class="row end"><${SaveOrDiscard} ...${edit} /></div>
            `
          }
        <//>
      <//>
    `
  );
}
