// A plan that waits for a person. Each edit is saved as a new revision, so that Approve commits what is on screen.
import { html, icons, useRef, useState } from "../../vendor/ui.js";
import { act, ask, send } from "../actions.js";
import { request, taskPath } from "../api.js";
import { counted } from "../format.js";
import { refresh } from "../live.js";
import { Button, Hint, Notice, Section, Warnings } from "../ui/controls.js";
import { toast } from "../ui/toasts.js";
import { isBeingPlanned } from "./attention.js";
import { Reply } from "./editing.js";
import { PlanGraph } from "./graph.js";
import { nameOf, nodesOf, withReturned, without } from "./plan-tree.js";
import { BeforeAndAfter } from "./plan.js";
import { GapCount, GiveTo, Requirements, taskFor } from "./requirements.js";
import { useStepDraft } from "./step-draft.js";
import { Steps, newStep } from "./steps.js";

// A revision that arrives under the pointer must not take a click that was meant for the last one.
const SETTLE_MS = 600;
// As feedback, so that the model is shown the proposal with any edits by hand.
const UP_TO_DATE =
  "The card has changed since this was proposed. Change only what that calls for, and keep the rest as it is.";

// The server names the tasks of a cycle by their keys, which the page never shows.
function withTitles(message, nodes) {
  const cycle = message.match(/dependency cycle: (.*?)(?:;|\.?$)/)?.[1].split(" needs ");
  const title = (key) => `“${nodes.find(({ id }) => id.toLowerCase() === key)?.title ?? key}”`;
  return cycle ? `These would wait for each other: ${[...new Set(cycle)].map(title).join(", ")}.` : message;
}

// Stores the next revision. Every field of a task goes back, also one that this page does not show.
async function write(id, proposal, changes) {
  const { revision, rationale, tasks } = proposal;
  const plan = { rationale, tasks, ...changes };
  try {
    return await request("PUT", taskPath(id, "/proposal"), { body: { revision, plan } });
  } catch (error) {
    const nodes = [...nodesOf({ tasks: plan.tasks }), ...nodesOf(proposal)];
    toast(withTitles(error.message, nodes), { failed: true, about: [id] });
    return null;
  } finally {
    refresh();
  }
}

export function Proposal({ card }) {
  const { task, proposal, requirements } = card;
  const { revision, tasks, graph } = proposal;
  const nodes = nodesOf(proposal);
  const draft = useStepDraft(task, proposal, nodes);
  const busy = isBeingPlanned(card);
  // The revision that our own edit makes. Until it is on screen, the next edit would start from the old one.
  const [own, setOwn] = useState(null);
  const shownAt = useRef({ revision, at: 0 }).current;
  if (shownAt.revision !== revision) Object.assign(shownAt, { revision, at: own === revision ? 0 : performance.now() });
  const isRewrite = tasks.length === 1 && proposal.verb !== "replan";
  const isLocked = busy || proposal.is_stale || Boolean(draft.step) || own > revision;

  async function save(changes, base = proposal) {
    setOwn(base.revision + 1);
    const saved = await write(task.id, base, changes);
    if (!saved) setOwn(null);
    return saved;
  }
  async function saveStep(step) {
    const { stored } = draft;
    // The model's reason was for the assignee that it chose.
    const edited = {
      ...step,
      body: step.body.trim() ? step.body : step.title,
      reason: stored?.assignee === step.assignee ? step.reason : "",
    };
    if (await save({ tasks: stored ? tasks.with(tasks.indexOf(stored), edited) : [...tasks, edited] })) draft.saved();
  }
  async function remove({ key }) {
    async function undo() {
      const newest = await send("GET", taskPath(task.id, "/proposal"));
      return newest && save({ tasks: withReturned(newest, proposal, key) }, newest);
    }
    if (await save({ tasks: without(proposal, key) })) toast(`Removed “${nameOf(nodes, key)}”.`, { undo });
  }
  // Brings this revision back, unless that would drop one that came after `newest`.
  const restore = (newest) => act(task.id, "restore", { revision, newest });
  const reject = async () =>
    (await act(task.id, "reject", { revision })) && toast("Rejected the proposal.", { undo: () => restore(revision) });
  const approve = () => performance.now() - shownAt.at > SETTLE_MS && act(task.id, "approve", { revision });

  function gapActions(gap) {
    const add = () => draft.open(newStep(taskFor(gap)));
    async function settle(changes, news) {
      const saved = await save(changes);
      if (saved) toast(news, { undo: () => restore(saved.revision) });
    }
    const withGap = (key) => tasks.map((one) => (one.key === key ? { ...one, covers: [gap.id] } : one));
    const give = (key) => settle({ tasks: withGap(key) }, `Gave it to “${nameOf(nodes, key)}”.`);
    const setAside = () => settle({ set_aside: [gap.id] }, "Set it aside.");
    return html`
      <${Button} icon=${icons.Plus} disabled=${isLocked} onClick=${add}>New task<//>
      <${GiveTo} nodes=${nodes} among=${tasks.map(({ key }) => key)} disabled=${isLocked} onChoose=${give} />
      ${
        gap.status === "gap" &&
        html`
          <${Button} quiet disabled=${isLocked} onClick=${setAside}>Set aside<//>
        `
      }
    `;
  }
  return html`
    <${Section}
      title=${proposal.verb === "replan" ? "Proposed change to the plan" : "Proposed plan"}
      tools=${html`
        <span class="muted">Revision ${revision} by ${proposal.model}</span>
      `}
    >
      ${
        proposal.is_stale &&
        html`
          <${Notice}
            tone="warning"
            title="The card has changed since this was proposed"
            actions=${html`
              <${Button} primary disabled=${busy} onClick=${() => ask(task, "revise", { feedback: UP_TO_DATE })}>
                Plan again
              <//>
              <${Button} disabled=${busy} onClick=${() => restore(revision)}>Keep this plan<//>
            `}
          >
            Have the planner bring it up to date, or keep it as it is. Then you can approve it.
          <//>
        `
      }
      <${Hint}>${card.similar_plans?.text}<//>
      <${Hint} wrap>${proposal.rationale}<//>
      <${Requirements} requirements=${requirements} actions=${gapActions} />
      ${
        isRewrite
          ? html`
              <${BeforeAndAfter} before=${task} after=${tasks[0]} />
            `
          : graph &&
            html`
              <${PlanGraph}
                graph=${graph}
                current=${draft.step?.key}
                onOpen=${(node) => isLocked || draft.open(tasks.find(({ key }) => key === node.id))}
              />
            `
      }
      <${Steps}
        tasks=${tasks}
        nodes=${nodes}
        draft=${draft}
        brief=${isRewrite}
        isLocked=${isLocked}
        onSave=${saveStep}
        onRemove=${remove}
      />
      <${Warnings} texts=${card.notes} />
      <${Changes} ...${proposal} />
      <${Reply}
        task=${task}
        name="revise"
        label="Tell the planner what to change"
        action="Revise"
        icon=${icons.Sparkles}
        disabled=${busy}
        onSend=${() => ask(task, "revise")}
      />
      <div class="decision">
        <span class="muted grow">
          ${draft.step ? "Save or discard your edit first." : `It waits because ${proposal.waits_because}.`}
        </span>
        <${GapCount} requirements=${requirements} />
        <${Button} disabled=${busy} onClick=${reject}>Reject<//>
        <${Button} primary icon=${icons.Check} disabled=${isLocked} onClick=${approve}>
          Approve${tasks.length > 1 && ` ${counted(tasks.length, "task")}`}
        <//>
      </div>
    <//>
  `;
}

const Changes = ({ changes, model }) =>
  changes?.length > 0 &&
  html`
    <details open=${model !== "a person"}>
      <summary>What changed</summary>
      <pre class="plain changes">
${changes.map(
          (line) => html`
            <span data-sign=${line.trim()[0]}>${line}${"\n"}</span>
          `,
        )}</pre>
    </details>
  `;
