// A branch's diff, file by file. A file's patch is fetched when it comes near the screen.
import { diffWordsWithSpace, parsePatch } from "../../vendor/diff.js";
import { html, icons, useEffect, useMemo, useRef, useState } from "../../vendor/ui.js";
import { request, taskPath } from "../api.js";
import { counted, number, unmasked } from "../format.js";
import { Chip } from "../ui/badges.js";
import { Button, Hint, Icon } from "../ui/controls.js";
import { LineCounts } from "./summary.js";

const FILES_A_PAGE = 100;
const ROWS_A_PAGE = 1000;
const MOST_LINES_UNFOLDED = 500;
// Comparing words takes quadratic time, and helps little in lines that are long or mostly different.
const WORD_LIMITS = { characters: 500, maxEditLength: 24 };
const KINDS = { "+": "added", "-": "removed", " ": "same", "\\": "note" };
const MODES = { 100644: "a plain file", 100755: "executable", 120000: "a symbolic link", 160000: "a submodule" };

export function Files({ branch, onQuote }) {
  const [filter, setFilter] = useState("");
  const [most, setMost] = useState(FILES_A_PAGE);
  const matching = branch.files
    .map((file, position) => ({ ...file, position, anchor: `file-${branch.commit}-${position}` }))
    .filter((file) => file.path.toLowerCase().includes(filter.toLowerCase()));
  const shown = matching.slice(0, most);
  const more =
    matching.length > most &&
    html`
      <${Button} onClick=${() => setMost(most + FILES_A_PAGE)}>
        Show more: ${counted(matching.length - most, "file")} left
      <//>
    `;
  function reveal({ anchor }) {
    const element = document.getElementById(anchor);
    element.open = true;
    element.scrollIntoView();
    element.querySelector("summary").focus();
  }
  return html`
    <div class="files">
      <nav aria-label="Files of ${branch.title}">
        <input
          type="search"
          aria-label="Filter the files"
          placeholder="Filter the files"
          value=${filter}
          onInput=${(event) => setFilter(event.target.value)}
        />
        ${shown.map((file) => {
          const cut = file.path.lastIndexOf("/") + 1;
          return html`
            <button key=${file.anchor} title=${file.path} onClick=${() => reveal(file)}>
              <span class="grow clip">
                ${file.path.slice(cut)}
                <span class="muted">${file.path.slice(0, cut)}</span>
              </span>
              <${LineCounts} files=${[file]} />
            </button>
          `;
        })}
      </nav>
      <div class="stack">
        ${shown.map(
          (file) => html`
            <${File} key=${file.anchor} branch=${branch} file=${file} onQuote=${onQuote} />
          `,
        )}
        <${Hint}>${!shown.length && "No file matches."}<//>
        ${more}
      </div>
    </div>
  `;
}

function File({ branch, file, onQuote }) {
  const frame = useRef();
  const lines = file.added + file.removed;
  const [isOpen, setOpen] = useState(lines <= MOST_LINES_UNFOLDED);
  const [{ patches, problem }, setLoaded] = useState({});
  async function load() {
    const params = { base: branch.base_commit, commit: branch.commit, file: file.position };
    try {
      const { patch } = await request("GET", taskPath(branch.task_id, "/patch"), { params });
      setLoaded({ patches: patch === null ? null : parsePatch(patch) });
    } catch (error) {
      setLoaded({ problem: error.message });
    }
  }
  useEffect(() => {
    if (!isOpen || patches !== undefined) return;
    const observer = new IntersectionObserver(
      (entries) => {
        if (!entries.some((entry) => entry.isIntersecting)) return;
        observer.disconnect();
        load();
      },
      { root: frame.current.closest(".page"), rootMargin: "600px" },
    );
    observer.observe(frame.current);
    return () => observer.disconnect();
  }, [isOpen]);
  return html`
    <details
      id=${file.anchor}
      class="panel file"
      ref=${frame}
      open=${isOpen}
      onToggle=${(event) => setOpen(event.target.open)}
    >
      <summary>
        <${Icon} of=${isOpen ? icons.ChevronDown : icons.ChevronRight} />
        <span class="path">${file.old_path ? `${file.old_path} → ${file.path}` : file.path}</span>
        ${patches?.flatMap(factsOf).map(
          (fact) => html`
            <${Chip}>${fact}<//>
          `,
        )}
        <${Chip} tone="warning">${!isOpen && lines > MOST_LINES_UNFOLDED && "Large, so folded"}<//>
        <span class="grow" />
        <${LineCounts} files=${[file]} />
      </summary>
      ${
        problem
          ? html`
              <p class="row danger-text">
                ${problem}
                <${Button} onClick=${load}>Try again<//>
              </p>
            `
          : patches
            ? html`
                <${Patch} file=${file} patches=${patches} onQuote=${onQuote} />
              `
            : patches === null
              ? html`
                  <p class="muted">This change is too large to show here. Read it on the branch ${branch.branch}.</p>
                `
              : html`
                  <p class="muted" style=${{ height: `${Math.min(lines + 2, MOST_LINES_UNFOLDED) * 20}px` }}>
                    Loading…
                  </p>
                `
      }
    </details>
  `;
}

function factsOf({ isCreate, isDelete, oldMode, newMode }) {
  const isNotable = newMode && (oldMode || newMode !== "100644");
  return [isCreate && "New", isDelete && "Deleted", isNotable && `Now ${MODES[newMode] ?? newMode}`].filter(Boolean);
}

function rowsOf({ oldStart, newStart, lines }) {
  let [before, after] = [oldStart, newStart];
  const rows = lines.map((line) => {
    const kind = KINDS[line[0]] ?? "same";
    return {
      kind,
      text: unmasked(line.slice(1)),
      before: ["removed", "same"].includes(kind) ? before++ : null,
      after: ["added", "same"].includes(kind) ? after++ : null,
    };
  });
  // A run of removed lines is compared, line by line, with the run of added lines that follows it.
  let removed = [];
  rows.forEach((row, index) => {
    if (row.kind === "removed") removed.push(row);
    else if (row.kind === "same") removed = [];
    else if (row.kind === "added" && removed.length) {
      row.counterpart = removed.shift();
      row.counterpart.counterpart = row;
      if (rows[index + 1]?.kind !== "added") removed = [];
    }
  });
  return newStart > 1 ? [{ kind: "gap", text: "⋯" }, ...rows] : rows;
}

function marked({ kind, text, counterpart }) {
  if (!counterpart || text.length + counterpart.text.length > 2 * WORD_LIMITS.characters) return text;
  const [before, after] = kind === "added" ? [counterpart.text, text] : [text, counterpart.text];
  const parts = diffWordsWithSpace(before, after, { maxEditLength: WORD_LIMITS.maxEditLength });
  if (!parts?.some((part) => !part.added && !part.removed && part.value.trim())) return text;
  return parts
    .filter((part) => !part[kind === "added" ? "removed" : "added"])
    .map((part) =>
      part[kind]
        ? html`
            <mark>${part.value}</mark>
          `
        : part.value,
    );
}

function Patch({ file, patches, onQuote }) {
  const [most, setMost] = useState(ROWS_A_PAGE);
  const rows = useMemo(() => patches.flatMap((patch) => patch.hunks).flatMap(rowsOf), [patches]);
  const drawn = useMemo(
    () =>
      rows.slice(0, most).map(
        (row) => html`
          <tr class=${row.kind}>
            <td class="line-number">${row.before}</td>
            <td class="line-number">${row.after}</td>
            <td class="code">${marked(row)}</td>
          </tr>
        `,
      ),
    [rows, most],
  );
  function quote({ target }) {
    const row = target.matches(".line-number") && rows[target.parentElement.sectionRowIndex];
    if (row?.after || row?.before)
      onQuote(`${file.path}, ${row.after ? "line" : "removed line"} ${row.after ?? row.before}: `);
  }
  if (!rows.length)
    return html`
      <p class="muted">${file.added === null ? "A binary file, which is not shown." : "No line has changed."}</p>
    `;
  return html`
    <table class="diff" aria-label="Changes to ${file.path}" onClick=${quote}><tbody>${drawn}</tbody></table>
    ${
      rows.length > most &&
      html`
        <p>
          <${Button} onClick=${() => setMost(most + ROWS_A_PAGE)}>
            Show more: ${number(rows.length - most)} lines left
          <//>
        </p>
      `
    }
  `;
}
