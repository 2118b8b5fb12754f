// Pausing automation, stopping every run, and going on. These act on every board.
import { html, icons } from "../vendor/ui.js";
import { send } from "./actions.js";
import { counted, span } from "./format.js";
import { automation, now } from "./state.js";
import { confirm } from "./ui/confirm.js";
import { Button, Message, Notice } from "./ui/controls.js";
import { toast } from "./ui/toasts.js";

async function order(path, body) {
  const done = await send("POST", path, body);
  for (const text of [...(done?.problems ?? []), ...(done?.warnings ?? [])]) toast(text, { failed: true });
  return done;
}

async function stop(reason) {
  const done = await order("/stop", { reason });
  // The reason may be too large for a request. The stop matters more, and the words stay in the dialog.
  const ended = done ?? (reason && (await order("/stop", {})));
  if (ended) toast(`Ended ${counted(ended.stopped.length, "run")}.`);
  return done;
}

const stopAll = () =>
  confirm("Stop everything?", {
    text: "Every run on every board is ended, and nothing starts until you resume. No task loses an attempt.",
    field: "Reason (optional)",
    action: "Stop all",
    send: stop,
  });

export const StopButtons = () => html`
  ${
    !automation.value?.pause &&
    html`
      <${Button} quiet icon=${icons.Pause} label="Pause: start nothing new" onClick=${() => order("/pause", {})} />
    `
  }
  <${Button} quiet icon=${icons.CircleStop} label="Stop all runs" onClick=${stopAll}>
    <span class="widest-only">Stop all</span>
  <//>
`;

export function PauseNotice() {
  const pause = automation.value?.pause;
  if (!pause) return null;
  const resume = html`
    <${Button} primary onClick=${() => order("/resume")}>Resume<//>
  `;
  const since = pause.since ? ` for ${span(Math.max(0, now.value - pause.since))}` : "";
  const title = `Automation is paused${pause.file ? " by Hermes's emergency stop" : ""}`;
  const remedy = pause.file ? ` To go on, run \`hermes resume\` or delete \`${pause.file}\`.` : "";
  return html`
    <${Notice} tone="warning" icon=${icons.Pause} title=${title} actions=${!pause.file && resume}>
      <${Message} text=${`Nothing new has started on any board${since}.${remedy}`} />
      <span class="clamp" title=${pause.reason}>${pause.reason}</span>
    <//>
  `;
}
