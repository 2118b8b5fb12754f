import { html, icons, useDroppable, useEffect, useRef, useState } from "../../vendor/ui.js";
import { capital, number } from "../format.js";
import { useResource } from "../live.js";
import { byLanes, filters } from "../state.js";
import { Assignee, StatusIcon } from "../ui/badges.js";
import { Button } from "../ui/controls.js";
import { Card } from "./card.js";
import { InlineCreate } from "./create.js";

// About a screenful. The cards below it are drawn a moment later.
const AT_ONCE = 7;
const MORE = 40;
const MOST = 1000;
const READ_ONLY = ["scheduled", "review"];

export function Column({ first, count }) {
  const { name } = first;
  const [extra, setExtra] = useState(0);
  const [isAdding, setAdding] = useState(false);
  const [isWhole, setWhole] = useState(false);
  useEffect(() => setWhole(true), []);
  useEffect(() => setExtra(0), [filters.value]);
  const wanted = { ...filters.value, offset: first.tasks.length, limit: extra };
  const rest = useResource(extra && first.has_more ? `/columns/${name}` : null, wanted).data;
  const firstIds = new Set(first.tasks.map((task) => task.id));
  // The two answers may be from different moments.
  const tasks = [...first.tasks, ...(rest?.tasks.filter((task) => !firstIds.has(task.id)) ?? [])];
  const List = name === "running" && byLanes.value ? Lanes : Cards;
  const hasMore = isWhole && (rest ?? first).has_more;
  const { setNodeRef, isOver } = useDroppable({ id: name, disabled: READ_ONLY.includes(name) });
  const total = first.has_more ? (count === undefined ? `${tasks.length}+` : number(count)) : tasks.length;
  return html`
    <section class="column ${isOver ? "over" : ""}" data-column=${name} aria-label=${capital(name)} ref=${setNodeRef}>
      <header>
        <${StatusIcon} status=${name} />
        <h2>${capital(name)}</h2>
        <span class="muted total">${total}</span>
        <span class="grow" />
        ${
          ![...READ_ONLY, "archived"].includes(name) &&
          html`
            <${Button}
              quiet
              class="add"
              icon=${icons.Plus}
              label="New task in ${name}"
              onClick=${() => setAdding(true)}
            />
          `
        }
      </header>
      <div class="cards">
        ${
          isAdding &&
          html`
            <${InlineCreate} status=${name} onClose=${() => setAdding(false)} />
          `
        }
        <${List} tasks=${isWhole ? tasks : tasks.slice(0, AT_ONCE)} />
        ${
          hasMore &&
          (extra < MOST
            ? html`
                <${More}
                  key=${tasks.length}
                  onWanted=${() => setExtra(Math.min(MOST, tasks.length - first.tasks.length + MORE))}
                />
              `
            : html`
                <p class="muted">Search or filter to see the rest.</p>
              `)
        }
      </div>
    </section>
  `;
}

const Cards = ({ tasks }) => html`
  <ul>
    ${tasks.map(
      (task) => html`
        <${Card} key=${task.id} task=${task} />
      `,
    )}
  </ul>
`;

function Lanes({ tasks }) {
  const names = [...new Set(tasks.map((task) => task.assignee))].sort();
  return names.map(
    (name) => html`
      <div class="lane" key=${name}>
        <h3>
          <${Assignee} name=${name} />
          ${!name && "Unassigned"}
        </h3>
        <${Cards} tasks=${tasks.filter((task) => task.assignee === name)} />
      </div>
    `,
  );
}

function More({ onWanted }) {
  const end = useRef();
  useEffect(() => {
    const observer = new IntersectionObserver(([entry]) => entry.isIntersecting && onWanted());
    observer.observe(end.current);
    return () => observer.disconnect();
  }, []);
  return html`
    <div ref=${end}><${Button} quiet onClick=${onWanted}>Show more<//></div>
  `;
}
