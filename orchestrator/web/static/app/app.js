import { html, useEffect, useErrorBoundary, useRef, useState } from "../vendor/ui.js";
import { signedOut } from "./api.js";
import { BoardView } from "./board/board.js";
import { BulkBar } from "./board/bulk.js";
import { Header } from "./header.js";
import { connected, useResource } from "./live.js";
import { useNeeds } from "./review/queue.js";
import { boardSlug, go, route } from "./route.js";
import { ShortcutHelp } from "./shortcuts.js";
import { byLanes, preferences, automation, selection } from "./state.js";
import { PauseNotice, StopButtons } from "./stopping.js";
import { ConfirmDialog } from "./ui/confirm.js";
import { Notice } from "./ui/controls.js";
import { JobToasts } from "./ui/job.js";
import { Remedies } from "./remedies.js";
import { Toasts } from "./ui/toasts.js";

const DEFAULTS = {
  default_tenant: "",
  lane_by_profile: true,
  include_archived_by_default: false,
  render_markdown: true,
};

const LAZY_VIEWS = {
  inbox: "./inbox.js",
  settings: "./settings/settings.js",
  triage: "./backlog/backlog.js",
  review: "./review/review.js",
  transfer: "./transfer/transfer.js",
};

export function App() {
  const [crash] = useErrorBoundary((error) => console.error(error));
  const boards = useResource("/boards", { board: null }, { every: 30_000, rest: 2000 });
  const current = boards.data?.current;
  // The board is pinned in the address, or `triago boards switch` would change it under the reader.
  useEffect(() => {
    if (current && !boardSlug.value) go({ board: current }, { replace: true });
  }, [current, boardSlug.value]);
  if (signedOut.value)
    return html`
      <${Gate} title="Sign in">
        Open the link that
        <code>triago serve</code>
        printed. Each start of the server makes a new one. What you had typed is kept.
      <//>
    `;
  if (crash)
    return html`
      <${Gate} title="The page failed">
        ${crash.message}.
        <a href="/">Load it again.</a>
      <//>
    `;
  if (boards.error && !boardSlug.value)
    return html`
      <${Gate} title="No board">
        ${boards.error.message}
        <span class="row"><${StopButtons} /></span>
      <//>
      <${Toasts} Remedies=${Remedies} />
      <${ConfirmDialog} />
    `;
  return html`
    ${
      boardSlug.value &&
      html`
        <div class="stage"><${Workspace} key=${boardSlug.value} boards=${boards.data?.boards ?? []} /></div>
      `
    }
    <${Toasts} Remedies=${Remedies}><${JobToasts} /><//>
    <${ConfirmDialog} />
    <${ShortcutHelp} />
  `;
}

function Gate({ title, children }) {
  return html`
    <main class="gate">
      <img src="/static/icon.svg" alt="" width="40" height="40" />
      <h1>${title}</h1>
      <p>${children}</p>
    </main>
  `;
}

// The drawer and the other views bring the larger libraries, so they load after the board.
function useModule(path) {
  const [state, setState] = useState({});
  const wasCutOff = useRef(false);
  useEffect(
    () =>
      void import(path).then(
        (module) => setState({ module }),
        (error) => setState({ error }),
      ),
    [path],
  );
  // A browser never asks again for a module that it failed to fetch, so only a reload helps. Drafts outlive that.
  wasCutOff.current ||= !connected.value;
  const isBack = Boolean(state.error) && wasCutOff.current && connected.value;
  useEffect(() => void (isBack && location.reload()), [isBack]);
  return state;
}

function Workspace({ boards }) {
  const status = useResource("/status", {}, { every: 5000, rest: 300 });
  const config = useResource("/config", {}, { rest: 5000 });
  const needs = useNeeds();
  // On the first load, main.js has applied the settings already.
  const [isSet, setIsSet] = useState(Boolean(config.data && preferences.peek()));
  useEffect(() => void (automation.value = status.data), [status.data]);
  useEffect(() => {
    if (!config.data && !config.error) return;
    const chosen = (preferences.value = config.data ?? DEFAULTS);
    if (isSet) return;
    byLanes.value = chosen.lane_by_profile;
    selection.value = new Set();
    setIsSet(true);
  }, [config]);
  useEffect(
    () => void (document.title = `${needs.count ? `(${needs.count}) ` : ""}${boardSlug.value} · Triago`),
    [needs.count],
  );
  const { view, task } = route.value;
  return html`
    <div class="shell" inert=${Boolean(task)}>
      <${Header} boards=${boards} needs=${needs.count} />
      <main>
        <${PauseNotice} />
        <${Notice} tone="danger" title="The settings cannot be read">
          ${status.error?.status === 409 && status.error.message}
        <//>
        ${
          Object.hasOwn(LAZY_VIEWS, view)
            ? html`
                <${Later} key=${view} path=${LAZY_VIEWS[view]} needs=${needs} />
              `
            : isSet &&
              html`
                <${BoardView} />
              `
        }
      </main>
      <${BulkBar} />
    </div>
    ${
      isSet &&
      html`
        <${Later} path="./drawer/drawer.js" id=${task} />
      `
    }
  `;
}

function Later({ path, ...props }) {
  const { module, error } = useModule(path);
  if (error)
    return html`
      <${Notice} tone="warning" title="This part of the page could not be loaded">
        It loads when the server is back.
        <a href=${location.href}>Try now.</a>
      <//>
    `;
  return (
    module &&
    html`
      <${module.default} ...${props} />
    `
  );
}
