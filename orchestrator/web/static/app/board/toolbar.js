import { html, icons, useEffect, useState } from "../../vendor/ui.js";
import { nudge } from "../actions.js";
import { NOBODY, byLanes, filters, profiles, setFilters } from "../state.js";
import { Button, Checkbox, Icon, Notice, Select } from "../ui/controls.js";

const TYPING_MS = 150;

const setFilter = (name) => (value) => setFilters({ [name]: value });
const choices = (any, names) => [["", any], ...names.map((name) => [name, name])];

export function Toolbar({ page }) {
  const { q, assignee, tenant, include_archived: withArchived } = filters.value;
  const [typed, setTyped] = useState(q);
  useEffect(() => {
    const timer = setTimeout(() => typed !== q && setFilter("q")(typed), TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  // The back button, or a link, may bring another search.
  useEffect(() => void (document.activeElement.id === "search" || setTyped(q)), [q]);
  function clear() {
    setTyped("");
    setFilters({ q: "", assignee: "", tenant: "" });
  }
  const assignees = [...new Set([...profiles.value, ...page.assignees])];
  return html`
    <div class="toolbar" role="search">
      <label class="search">
        <${Icon} of=${icons.Search} />
        <input
          id="search"
          type="search"
          aria-label="Search"
          placeholder="Search"
          title='Words, "a phrase" or #tag'
          maxlength="500"
          value=${typed}
          onInput=${(event) => setTyped(event.target.value)}
        />
      </label>
      <${Select}
        aria-label="Filter by assignee"
        value=${assignee}
        options=${[...choices("All assignees", assignees), [NOBODY, "Unassigned"]]}
        onChoose=${setFilter("assignee")}
      />
      ${
        (page.tenants.length > 0 || tenant) &&
        html`
          <${Select}
            aria-label="Filter by tenant"
            value=${tenant}
            options=${choices("All tenants", page.tenants)}
            onChoose=${setFilter("tenant")}
          />
        `
      }
      ${
        (q || assignee || tenant) &&
        html`
          <${Button} quiet icon=${icons.X} onClick=${clear}>Clear filters<//>
        `
      }
      <span class="grow" />
      <${Checkbox} checked=${byLanes.value} onToggle=${(value) => (byLanes.value = value)}>Lanes by profile<//>
      <${Checkbox} checked=${withArchived} onToggle=${setFilter("include_archived")}>Show archived<//>
      <${Button} icon=${icons.Zap} onClick=${nudge}>Nudge dispatcher<//>
    </div>
  `;
}

export function NoResults() {
  const { q, assignee, tenant, include_archived: withArchived } = filters.value;
  return (
    Boolean(q || assignee || tenant) &&
    html`
      <${Notice} tone="slim no-results" icon=${icons.Search}>
        No card matches these filters.${!withArchived && " Archived cards were not searched."}
      <//>
    `
  );
}
