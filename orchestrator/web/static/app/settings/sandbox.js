// What sandboxed workers may reach besides their own folder.
import { html, icons, useState } from "../../vendor/ui.js";
import { send } from "../actions.js";
import { request } from "../api.js";
import { useDraft } from "../draft.js";
import { capital } from "../format.js";
import { refresh, useResource } from "../live.js";
import { Chip } from "../ui/badges.js";
import { agrees } from "../ui/confirm.js";
import { Button, Form, Message, Notice, Section, Select } from "../ui/controls.js";
import { toast } from "../ui/toasts.js";
import { Setting } from "./setting.js";

// What each list allows, and an example of an entry.
const LISTS = {
  read: ["Read a hidden path", "~/.npmrc"],
  write: ["Write a path", "~/.cache/bazel"],
  sockets: ["Use a socket", "/run/docker.sock"],
  hosts: ["Reach a host, with an outsider's text", "git.example.com"],
};

export function Sandbox() {
  const sandbox = useResource("/sandbox", {}, { every: 10_000, rest: 500 }).data;
  if (!sandbox) return null;
  async function choose(value) {
    const enabled = JSON.parse(value);
    const text = "Workers on every board then run outside it, and can reach your files and credentials.";
    if (!enabled && !(await agrees("Turn the sandbox off?", text, "Turn it off"))) return;
    const saved = await send("PATCH", "/sandbox", { enabled });
    if (enabled && saved && !saved.enabled)
      toast("It stays off while the server's environment has TRIAGO_SANDBOX=off.", {
        failed: true,
        about: ["/sandbox"],
      });
  }
  const { problem } = sandbox;
  const steps = problem?.remedies
    .filter((one) => one.command)
    .map((one) => `${one.purpose || "Run"}: \`${one.command}\``);
  // An entry is forgotten on every list at once, so it has one row.
  const entries = new Set(Object.keys(LISTS).flatMap((list) => sandbox[list]));
  return html`
    <${Section} title="Sandbox">
      <${Notice} tone="warning" title="No sandbox can run on this machine">
        ${
          problem &&
          html`
            <${Message} text=${[capital(problem.plain), ...steps].join("\n")} />
          `
        }
      <//>
      <div class="panel rows">
        <${Setting}
          name="Sandbox workers"
          help="On every board. Hermes and a command of your own get it only if their profile asks."
        >
          <${Select}
            value=${sandbox.enabled}
            options=${[
              [true, "On"],
              [false, "Off"],
            ]}
            onChoose=${choose}
          />
        <//>
        ${[...entries].map(
          (entry) => html`
            <div class="row" key=${entry}>
              <span class="path grow">${entry}</span>
              ${Object.entries(LISTS).map(
                ([list, [label]]) => html`
                  <${Chip}>${sandbox[list].includes(entry) && label}<//>
                `,
              )}
              <${Button}
                quiet
                icon=${icons.X}
                label="Take back ${entry}"
                onClick=${() => send("PATCH", "/sandbox", { forget: [entry] })}
              />
            </div>
          `,
        )}
        <${NewEntry} />
      </div>
    <//>
  `;
}

function NewEntry() {
  const [list, setList] = useState("read");
  const [entry, setEntry, clearEntry] = useDraft("sandbox-entry");
  const [failure, setFailure] = useState(null);
  async function allow() {
    setFailure(null);
    try {
      await request("PATCH", "/sandbox", { body: { add: { [list]: [entry.trim()] } } });
      clearEntry(entry);
    } catch (error) {
      setFailure(error.message.replace("Use --socket", `Choose “${LISTS.sockets[0]}”`));
    }
    refresh();
  }
  const options = Object.entries(LISTS).map(([name, [label]]) => [name, label]);
  return html`
    <${Form} class="stack" onSubmit=${allow}>
      <div class="row sandbox-entry">
        <${Select} aria-label="What to allow" value=${list} options=${options} onChoose=${setList} />
        <input
          aria-label="Path or host"
          placeholder="Such as ${LISTS[list][1]}"
          value=${entry ?? ""}
          onInput=${(event) => setEntry(event.target.value)}
        />
        <${Button} type="submit" icon=${icons.Plus} disabled=${!entry?.trim()}>Allow<//>
      </div>
      <${Notice} tone="danger slim" title="Not allowed">${failure}<//>
    <//>
  `;
}
