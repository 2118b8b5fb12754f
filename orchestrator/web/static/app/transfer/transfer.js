// Bringing a backlog onto the board after a preview, and saving the board as a file.
import { html, icons, useEffect, useLayoutEffect, useMemo, useState } from "../../vendor/ui.js";
import { PREFIX, query, request, token } from "../api.js";
import { useDraft } from "../draft.js";
import { capital, counted, number, unmasked } from "../format.js";
import { refresh } from "../live.js";
import { boardSlug, linkProps } from "../route.js";
import { filters, reviewFirst } from "../state.js";
import { StatusIcon } from "../ui/badges.js";
import { Button, Checkbox, Icon, Notice, Section, Select, TextArea } from "../ui/controls.js";
import { FileButton, checkFile, useDrop } from "../ui/files.js";
import { toast } from "../ui/toasts.js";

const MOST_MEGABYTES = 2;
const TYPING_MS = 400;
const ROWS_A_PAGE = 50;
const COLUMNS = {
  title: "Title",
  body: "Description",
  id: "Id",
  status: "Status",
  priority: "Priority",
  tags: "Tags",
  depends_on: "Waits for",
  parent: "Part of",
};
const FORMATS = {
  list: "a list",
  csv: "a table",
  table: "a table",
  stories: "stories under headings",
  xlsx: "a workbook",
  json: "JSON",
  github: "GitHub issues",
  speckit: "Spec Kit",
  taskmaster: "Task Master",
  "backlog-md": "Backlog.md",
  triago: "a Triago export",
};

const READINGS = { "": "Automatic", list: "A list", table: "A table", stories: "Stories", json: "JSON" };

// The server's advice names the command's flags.
const inPageWords = (text) =>
  text
    ?.replace("with --map title=COLUMN", "under “Name the columns”")
    .replace("with --sheet NAME", "under “Sheets”")
    .replace(/--format (\w+)/g, (_, format) => `“Read as: ${READINGS[format === "csv" ? "table" : format]}”`);

export default function TransferView() {
  return html`
    <div class="page">
      <div class="page-body">
        <h1>Import and export</h1>
        <${Import} />
        <${Export} />
      </div>
    </div>
  `;
}

function Import() {
  const [pasted, setPasted, clearPasted] = useDraft("import");
  const [file, setFile] = useState(null);
  const [options, setOptions] = useState({});
  const [columns, setColumns] = useState({});
  const [sheets, setSheets] = useState("");
  const [outcome, setOutcome] = useState(null);
  const body = useMemo(() => file ?? (pasted?.trim() ? new Blob([pasted]) : null), [file, pasted]);
  const named = Object.entries(columns).filter(([, name]) => name.trim());
  const map = named.map(([field, name]) => `${field}=${name}`);
  // No sheet's name can hold a slash.
  const sheet = file ? sheets.split("/").filter((name) => name.trim()) : [];
  const params = { ...options, map, sheet, name: file?.name, tenant: filters.value.tenant, preview: reviewFirst.value };
  const preview = usePreview(body, params);
  // What was said of one file or text does not hold for the next.
  useLayoutEffect(() => {
    setColumns({});
    setSheets("");
    setOptions((before) => ({ ...before, format: "", trust: false }));
  }, [file, !body]);

  async function take([chosen, ...others]) {
    try {
      if (others.length) throw new Error("Import one file at a time.");
      await checkFile(chosen, MOST_MEGABYTES);
      // A copy, so that what is imported is what was previewed even if the file changes.
      const bytes = await chosen
        .arrayBuffer()
        .catch(() => Promise.reject(new Error(`${chosen.name} cannot be read as a file.`)));
      setFile(new File([bytes], chosen.name));
      setOutcome(null);
    } catch (error) {
      setOutcome({ problem: error.message });
    }
  }
  async function commit() {
    try {
      setOutcome({ report: await request("POST", "/import", { body, params }) });
      if (file) setFile(null);
      else clearPasted(pasted);
    } catch (error) {
      setOutcome({ problem: error.message });
    }
    refresh();
  }
  const [isOver, dropHandlers] = useDrop(take);
  const option = (name, label) => html`
    <${Checkbox} checked=${Boolean(options[name])} onToggle=${(isOn) => setOptions({ ...options, [name]: isOn })}>
      ${label}
    <//>
  `;
  return html`
    <${Section} title="Import">
      <div class="dropzone ${isOver ? "over" : ""}" ...${dropHandlers}>
        ${
          file
            ? html`
                <div class="row">
                  <${Icon} of=${icons.FileText} size=${16} />
                  <strong class="grow wrap">${unmasked(file.name)}</strong>
                  <${Button} quiet icon=${icons.X} label="Put the file away" onClick=${() => setFile(null)} />
                </div>
              `
            : html`
                <div class="row">
                  <span class="grow">
                    <strong>Drop a file here</strong>
                    <p class="muted">
                      From Jira, Linear, GitHub, Trello, Task Master, Spec Kit, Kiro, Backlog.md, Beads or Triago, or
                      any Excel workbook, table, list or file of stories.
                    </p>
                  </span>
                  <${FileButton} icon=${icons.Upload} onFiles=${take}>Choose a file<//>
                </div>
                <${TextArea}
                  aria-label="Paste a list"
                  placeholder="Or paste a list, with one idea on each line…"
                  value=${pasted}
                  onText=${setPasted}
                />
              `
        }
      </div>
      <${Notice} tone="danger">${inPageWords(outcome?.problem)}<//>
      ${
        outcome?.report &&
        html`
          <${Imported} report=${outcome.report} />
        `
      }
      ${
        body &&
        html`
          <div class="row choices">
            ${option("include_closed", "Include closed items")} ${option("plan", "Let automation plan them")}
            <${Checkbox} checked=${reviewFirst.value} onToggle=${(value) => (reviewFirst.value = value)}>
              Review the plan first
            <//>
            ${option("trust", "I vouch for all its text")}
          </div>
          <div class="column-names">
            ${
              /\.xls[xm]$/i.test(file?.name)
                ? html`
                    <label class="field">
                      Sheets
                      <input
                        placeholder="All, or One / Two"
                        value=${sheets}
                        onInput=${(event) => setSheets(event.target.value)}
                      />
                    </label>
                  `
                : html`
                    <label class="field">
                      Read as
                      <${Select}
                        value=${options.format}
                        options=${Object.entries(READINGS)}
                        onChoose=${(format) => setOptions({ ...options, format })}
                      />
                    </label>
                  `
            }
          </div>
          <details>
            <summary class="wrap">
              Name the
              columns${named.length > 0 && `: ${named.map(([field, name]) => `${COLUMNS[field]} is “${name}”`).join(", ")}`}
            </summary>
            <div class="column-names">
              ${Object.entries(COLUMNS).map(
                ([field, label]) => html`
                  <label class="field">
                    ${label}
                    <input
                      placeholder="Automatic"
                      value=${columns[field] ?? ""}
                      onInput=${(event) => setColumns({ ...columns, [field]: event.target.value })}
                    />
                  </label>
                `,
              )}
            </div>
          </details>
          <${Notice} icon=${icons.LoaderCircle}>${!preview && "Reading it…"}<//>
          <${Notice} tone="danger" title="It cannot be imported as it is">${inPageWords(preview?.problem)}<//>
          ${
            preview?.report &&
            html`
              <${Preview} report=${preview.report} tenant=${params.tenant} onImport=${commit} />
            `
          }
        `
      }
    <//>
  `;
}

// A dry run of exactly this body and these options. It is null until that has answered.
function usePreview(body, params) {
  const wanted = useMemo(() => ({}), [body, JSON.stringify(params)]);
  const [answer, setAnswer] = useState(null);
  useEffect(() => {
    if (!body) return;
    let isCurrent = true;
    const timer = setTimeout(async () => {
      const found = await request("POST", "/import", { body, params: { ...params, dry_run: true } }).then(
        (report) => ({ report }),
        (error) => ({ problem: error.message }),
      );
      if (isCurrent) setAnswer({ ...found, wanted });
    }, TYPING_MS);
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [wanted]);
  return answer?.wanted === wanted ? answer : null;
}

function Paged({ items, draw, ...rest }) {
  const [most, setMost] = useState(ROWS_A_PAGE);
  return html`
    <ul ...${rest}>
      ${items.slice(0, most).map(
        (item) => html`
          <li>${draw(item)}</li>
        `,
      )}
      ${
        items.length > most &&
        html`
          <li>
            <${Button} quiet onClick=${() => setMost(most * 4)}>Show more: ${number(items.length - most)} left<//>
          </li>
        `
      }
    </ul>
  `;
}

function Preview({ report, tenant, onImport }) {
  const { tasks, links, held, format, notes } = report;
  const unheld = tasks.filter((task) => !["done", "archived"].includes(task.status)).length - held;
  const cards = tasks.length || report.updated.length;
  const unchanged = report.already_there - report.updated.length;
  const facts = [
    `Read as ${FORMATS[format] ?? capital(format)}.`,
    report.updated.length && `Already on the board, and updated: ${number(report.updated.length)}.`,
    unchanged && `Already on the board, and left as they are: ${number(unchanged)}.`,
    report.closed_left_out && `Closed, and left out: ${number(report.closed_left_out)}.`,
    report.checks_left_out && `Checks are shell commands, so they are left out: ${number(report.checks_left_out)}.`,
    tenant && `Their tenant is ${tenant}.`,
    held &&
      `Automation leaves ${held === tasks.length ? "them" : `${number(held)} of them`} alone until you release them.`,
  ];
  return html`
    <div class="stack preview" role="group" aria-label="Preview">
      <div class="row">
        <span class="grow">
          <strong>
            ${tasks.length ? `${counted(tasks.length, "new card")}${links ? ` and ${counted(links, "link")}` : ""}` : "No new card"}
          </strong>
          <p class="muted">${facts.filter(Boolean).join(" ")}</p>
        </span>
        <${Button} primary icon=${icons.Upload} disabled=${!cards && !links} onClick=${onImport}>
          Import ${counted(cards || links, cards || !links ? "card" : "link")}
        <//>
      </div>
      ${
        unheld > 0 &&
        html`
          <${Notice} tone="warning slim">
            Automation may plan or run ${counted(unheld, "card")} at once, within your daily limits.
          <//>
        `
      }
      ${
        notes.length > 0 &&
        html`
          <${Notice} tone="warning slim"><${Paged} tabindex="0" items=${notes} draw=${inPageWords} /><//>
        `
      }
      ${
        tasks.length > 0 &&
        html`
          <${Paged}
            class="panel rows previewed"
            items=${tasks}
            draw=${(task) => html`
              <${StatusIcon} status=${task.status} />
              <span class="wrap" dir="auto">${unmasked(task.title)}</span>
            `}
          />
        `
      }
    </div>
  `;
}

function Imported({ report: { tasks, links } }) {
  const actions = html`
    <a class="button" ...${linkProps({ view: null })}>See the board</a>
    <a class="button" ...${linkProps({ view: "triage" })}>Triage them</a>
  `;
  return html`
    <${Notice} tone="success" icon=${icons.CircleCheck} actions=${actions}>
      Imported ${counted(tasks.length, "card")}${links > 0 && ` and ${counted(links, "link")}`}.
    <//>
  `;
}

// A plain link cannot carry the token.
async function download(format) {
  try {
    const response = await fetch(`${PREFIX}/export?${query({ format })}`, {
      headers: { Authorization: `Bearer ${token()}` },
    });
    if (!response.ok) throw new Error((await response.json()).detail);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: `${boardSlug.peek()}.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    toast(`Nothing was exported. ${error instanceof TypeError ? "The server cannot be reached." : error.message}`, {
      failed: true,
    });
  }
}

function Export() {
  const choice = (format, name, help) => html`
    <div class="setting">
      <span class="grow">
        <strong>${name}</strong>
        <span class="muted">${help}</span>
      </span>
      <${Button} icon=${icons.Download} onClick=${() => download(format)}>Download ${format.toUpperCase()}<//>
    </div>
  `;
  return html`
    <${Section} title="Export">
      <div class="panel rows">
        ${choice("json", "The whole board", "Cards, links, comments, plans and history. Importing it restores them.")}
        ${choice("csv", "A table", "One row for each card, for a spreadsheet.")}
      </div>
    <//>
  `;
}
