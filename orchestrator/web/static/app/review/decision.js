// What a person does with reviewed work: send it back, merge it, or open a pull request.
import { html, icons, useEffect, useState } from "../../vendor/ui.js";
import { act } from "../actions.js";
import { request, taskPath } from "../api.js";
import { draftOf } from "../draft.js";
import { Reply } from "../drawer/editing.js";
import { capital } from "../format.js";
import { refresh, useResource } from "../live.js";
import { agrees } from "../ui/confirm.js";
import { Button, Checkbox, Message, Notice } from "../ui/controls.js";

const SENT_BACK = { tone: "success", title: "Sent back", text: "An agent gets your words, and changes this branch." };

export function Decision({ review }) {
  const { task, base, commit, merged_into: mergedInto } = review;
  const [squash, setSquash] = useState(localStorage.getItem("squash") === "true");
  const [draft, setDraft] = useState(false);
  const [isSending, setSending] = useState(false);
  const [outcome, setOutcome] = useState(null);
  // Also asked for when the view opens, since a merge goes on through a reload.
  const [isBusy, setBusy] = useState(false);
  const step = useResource(taskPath(task.id, "/progress"), {}, { every: isBusy && 700 }).data?.status;
  if (isBusy !== (isSending || Boolean(step))) setBusy(!isBusy);
  const unsent = draftOf(`${task.id}:changes`).words.value?.trim();

  // A commit to merge means that the work has come back.
  useEffect(() => void (commit && setOutcome((shown) => (shown === SENT_BACK ? null : shown))), [commit]);

  async function land(verb, body, failure, describe) {
    setOutcome(null);
    setSending(true);
    try {
      setOutcome(describe(await request("POST", taskPath(task.id, `/${verb}`), { body: { commit, ...body } })));
    } catch (error) {
      const { fault, secrets, code } = error.answer ?? {};
      const found = secrets && ["Its commits add what may be secret.", ...secrets.map(({ place }) => place)].join("\n");
      setOutcome({
        tone: "danger",
        title: failure,
        text: found ?? capital(fault ?? error.message),
        canMend: fault,
        secrets,
        isClosed: code === "pull_request_closed",
        asked: body,
      });
    }
    setSending(false);
    refresh();
  }
  function agreesToLand(title, action, sentences) {
    const text = [...sentences, unsent && "The changes that you typed have not been requested."]
      .filter(Boolean)
      .join(" ");
    return agrees(title, text, action);
  }
  const startMerge = (resolve) => land("merge", { squash, resolve }, "It is not merged", merged);
  async function merge() {
    const checks = review.merge_checks.length
      ? `${base} moves only if the result passes the checks.`
      : "No check will be run.";
    if (await agreesToLand(`Merge into ${base}?`, "Merge", [checks, ...review.warnings, "Nothing is pushed."]))
      await startMerge(false);
  }
  const pullAction = review.pull_request ? "Update the pull request" : "Open a pull request";
  async function openPullRequest() {
    if (
      await agreesToLand(`${pullAction}?`, "Push", [
        squash && "Its changes are pushed as one commit.",
        "The branch is pushed. The description has your request, the plan, the checks and the cost.",
      ])
    )
      await push({});
  }
  const push = (how) => land("pr", { squash, draft, ...how }, "There is no new pull request", published);
  async function pushAnyway() {
    const warning = "Whoever can read the remote will see these values, and that cannot be taken back.";
    if (await agreesToLand("Is none of these a secret?", "Push", [warning]))
      await push({ ...outcome.asked, allow_secrets: outcome.secrets.map(({ id }) => id) });
  }
  async function requestChanges(body) {
    const sent = await act(task.id, "request-changes", { body });
    if (sent) setOutcome(SENT_BACK);
    return sent;
  }

  const canLand = commit && !mergedInto;
  const mend = html`
    <${Button} primary onClick=${() => startMerge(true)}>Have an agent mend it<//>
  `;
  const dismiss = html`
    ${outcome?.canMend && mend}
    ${
      outcome?.secrets &&
      html`
        <${Button} onClick=${pushAnyway}>These are no secrets<//>
      `
    }
    ${
      outcome?.isClosed &&
      html`
        <${Button} onClick=${() => push({ reopen: true })}>Open it again<//>
      `
    }
    <${Button} onClick=${() => setOutcome(null)}>Dismiss<//>
  `;
  return html`
    <section class="verdict" aria-label="Decision">
      ${
        isBusy &&
        html`
          <${Notice} tone="accent slim" icon=${icons.LoaderCircle}>
            <${Message} text="${capital(step ?? "starting")}…" />
          <//>
        `
      }
      ${
        outcome &&
        html`
          <${Notice}
            tone=${outcome.tone}
            icon=${outcome.tone === "success" ? icons.CircleCheck : icons.CircleAlert}
            title=${outcome.title}
            actions=${outcome.tone === "danger" && dismiss}
          >
            <${Message} text=${outcome.text} />
          <//>
        `
      }
      ${
        !outcome &&
        !isBusy &&
        review.fault &&
        html`
          <${Notice} tone="warning" icon=${icons.CircleAlert} title="It cannot be merged as it is" actions=${mend}>
            <${Message} text=${capital(review.fault)} />
          <//>
        `
      }
      ${
        !outcome &&
        !canLand &&
        html`
          <p class="muted wrap">
            ${mergedInto ? `It is merged into ${mergedInto}.` : review.root ? "A subtask is not merged by itself. Review the whole plan to see what is." : review.obstacle}
          </p>
        `
      }
      <div class="row end">
        ${
          (review.can_request_changes || unsent) &&
          html`
            <${Reply}
              task=${task}
              name="changes"
              label="What should change"
              action="Request changes"
              isLong
              disabled=${isBusy || !review.can_request_changes}
              onSend=${requestChanges}
            />
          `
        }
        ${
          canLand &&
          html`
            <${Button}
              icon=${icons.GitPullRequest}
              title=${review.has_remote ? null : "The repository has no remote."}
              disabled=${isBusy || !review.has_remote}
              onClick=${openPullRequest}
            >
              ${pullAction}
            <//>
            ${
              review.has_remote &&
              !review.pull_request &&
              html`
                <${Checkbox} checked=${draft} onToggle=${setDraft}>Draft<//>
              `
            }
            <${Checkbox}
              checked=${squash}
              onToggle=${(value) => (setSquash(value), localStorage.setItem("squash", value))}
            >
              Squash
            <//>
            <${Button} primary icon=${icons.GitMerge} disabled=${isBusy} onClick=${merge}>Merge<//>
          `
        }
      </div>
    </section>
  `;
}

function merged({ base, handed_over: fault, kept, checks, notes }) {
  if (fault)
    return {
      tone: "warning",
      title: "An agent will mend it",
      text: "Nothing is merged yet. Review it again when it is done.",
    };
  const lines = Object.entries(kept).map(([folder, why]) => `Kept ${folder}: ${why}`);
  const checked = checks.length ? "The result passed the checks. " : "";
  return {
    tone: "success",
    title: `Merged into ${base}`,
    text: [`${checked}Nothing was pushed.`, ...notes, ...lines].join("\n"),
  };
}

function published({ url, is_new: isNew, handed_over: fault, left_to_do: left }) {
  if (fault) return { tone: "warning", title: "An agent will mend it", text: `Nothing is pushed, because ${fault}` };
  if (left) return { tone: "success", title: "The branch is pushed", text: left };
  return { tone: "success", title: isNew ? "The pull request is open" : "The pull request is updated", text: url };
}
