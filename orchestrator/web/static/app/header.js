import { html, icons } from "../vendor/ui.js";
import { send } from "./actions.js";
import { ProjectButton } from "./board/project.js";
import { capital, money } from "./format.js";
import { connected } from "./live.js";
import { boardSlug, go, linkProps, route } from "./route.js";
import { showShortcuts } from "./shortcuts.js";
import { automation } from "./state.js";
import { StopButtons } from "./stopping.js";
import { confirm } from "./ui/confirm.js";
import { Button, Icon } from "./ui/controls.js";
import { RunningJobs } from "./ui/job.js";

// No board can have this name.
const NEW_BOARD = "+";

export function Header({ boards, needs }) {
  return html`
    <header class="top">
      <img src="/static/icon.svg" alt="Triago" width="22" height="22" />
      <${BoardSwitcher} boards=${boards} />
      <${ProjectButton} />
      <nav aria-label="Views">
        <${Tab} icon=${icons.Columns3} label="Board" />
        <${Tab} view="triage" icon=${icons.ListChecks} label="Triage" />
        <${Tab} view="inbox" icon=${icons.Inbox} label="Needs you" count=${needs} />
        <${Tab} view="settings" icon=${icons.Settings} label="Settings" />
      </nav>
      <span class="grow" />
      <${Connection} />
      <${RunningJobs} />
      ${
        automation.value &&
        html`
          <${Spend} ...${automation.value} />
          <${Mode} ...${automation.value} />
        `
      }
      <${StopButtons} />
      <a
        class="button quiet square"
        aria-label="Import and export"
        title="Import and export"
        ...${linkProps({ view: "transfer", of: null })}
      >
        <${Icon} of=${icons.ArrowDownUp} />
      </a>
      <${Button} quiet class="widest-only" icon=${icons.Keyboard} label="Keyboard shortcuts" onClick=${showShortcuts} />
      <${Button} quiet icon=${icons.Moon} label="Switch between light and dark" onClick=${switchTheme} />
    </header>
  `;
}

export const Connection = () =>
  !connected.value &&
  html`
    <span class="chip danger" role="status">Reconnecting…</span>
  `;

function Tab({ view, icon, label, count }) {
  return html`
    <a class="tab" aria-current=${route.value.view === view ? "page" : null} ...${linkProps({ view, of: null })}>
      <${Icon} of=${icon} />
      <span class="tab-label">${label}</span>
      ${
        count > 0 &&
        html`
          <span class="count">${count}</span>
        `
      }
    </a>
  `;
}

function BoardSwitcher({ boards }) {
  async function choose({ target }) {
    let slug = target.value;
    if (slug === NEW_BOARD) {
      target.value = boardSlug.value;
      const create = (name) => name && send("POST", "/boards", { slug: name });
      const question = { field: "Name: letters, digits, - and _", action: "Create", send: create };
      slug = (await confirm("New board", question))?.board?.slug;
    }
    if (slug) go({ board: slug, task: null, ...(route.value.of && { view: null, of: null }) });
  }
  const shown = boards.filter((board) => !board.archived || board.slug === boardSlug.value);
  if (!shown.some((board) => board.slug === boardSlug.value))
    shown.push({ slug: boardSlug.value, name: boardSlug.value });
  const current = shown.find((board) => board.slug === boardSlug.value);
  return html`
    <select
      class="switcher"
      aria-label="Board"
      title=${current.name || current.slug}
      value=${boardSlug.value}
      onChange=${choose}
    >
      ${shown.map(
        (board) => html`
          <option value=${board.slug}>${board.name || board.slug}</option>
        `,
      )}
      <option value=${NEW_BOARD}>New board…</option>
    </select>
  `;
}

function Spend({ model, today }) {
  const limit = `$${today.daily_spend_usd}`;
  const planning =
    today.spent_usd === null ? `Cost unknown, limit ${limit}` : `${money(today.spent_usd)} of ${limit} today`;
  const agents = `Agents ${money(today.agents_billed_usd)} of $${today.daily_agent_usd}`;
  const calls = `${today.automatic_calls} of ${today.daily_auto_calls} automatic calls`;
  const share = Math.max(
    today.spent_usd / today.daily_spend_usd || 0,
    today.automatic_calls / today.daily_auto_calls || 0,
  );
  return html`
    <a class="spend" ...${linkProps({ view: "settings", of: null })}>
      <span class=${model.label ? "model" : "model danger-text"} title=${model.problem ?? model.label}>
        <${Icon} of=${icons.Cpu} />
        <span class="clip">${model.label ?? "No model"}</span>
      </span>
      <span class="meters">
        <${Meter}
          text=${planning}
          share=${share}
          isSpent=${today.problem}
          label="Share of today's limit"
          title="Planning today, with ${calls}"
        />
        <${Meter}
          text=${agents}
          share=${today.agents_billed_usd / today.daily_agent_usd || 0}
          isSpent=${today.agents_problem}
          label="Share of the agents' limit"
          title="Billed to agents today, on all boards. Subscriptions do not count."
        />
      </span>
    </a>
  `;
}

const Meter = ({ text, share, isSpent, label, title }) => html`
  <span class=${isSpent ? "meter danger-text" : "meter"} title=${title}>
    ${text}
    <progress aria-label=${label} value=${Math.min(1, share)} />
  </span>
`;

function Mode({ auto_decompose: isOn, auto_paused_because: paused }) {
  const meaning = !isOn
    ? "Cards stay in triage until you plan them."
    : paused
      ? capital(paused)
      : "Cards in triage are planned automatically.";
  return html`
    <button
      class="pill mode ${isOn ? (paused ? "warning" : "success") : ""}"
      title="${meaning} Click to switch."
      onClick=${() => send("PUT", "/orchestration", { auto_decompose: !isOn })}
    >
      <span class="dot" />
      <span class="widest-only">Orchestration:</span>
      ${isOn ? (paused ? "Auto, paused" : "Auto") : "Manual"}
    </button>
  `;
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (dataset.theme = isDark ? "light" : "dark"));
}
