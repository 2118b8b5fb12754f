import { html, icons } from "../vendor/ui.js";
import { capital, span } from "./format.js";
import { MergeAll, MergeAllNotice } from "./review/merge-all.js";
import { linkProps } from "./route.js";
import { now } from "./state.js";
import { Age } from "./ui/badges.js";
import { Icon, Message } from "./ui/controls.js";

export default function Inbox({ needs: { items, mergeQueue, gaps } }) {
  // The most important come first, so only neighbours of one kind share a heading.
  const groups = [];
  for (const item of items ?? []) {
    if (groups.at(-1)?.rank !== item.need.look.rank) groups.push({ ...item.need.look, items: [] });
    groups.at(-1).items.push(item);
  }
  return html`
    <div class="page">
      <div class="page-body">
        <h1>Needs you</h1>
        <${MergeAllNotice} waiting=${[...mergeQueue.entries, ...(items ?? [])]} />
        ${
          items?.length === 0 &&
          !mergeQueue.entries.length &&
          html`
            <div class="empty">
              <${Icon} of=${icons.CircleCheck} size=${28} />
              <strong>Nothing needs you</strong>
              <p>Plans to approve, questions, reviews and failures appear here.</p>
            </div>
          `
        }
        ${groups.map(
          (group) => html`
            <${Group}
              heading=${group.heading}
              count=${group.items.length}
              results=${group.items.filter((item) => item.group === "merge")}
            >
              ${group.items.map(
                (item) => html`
                  <${Row} key=${item.id} ...${item.need} title=${item.title} link=${item.link ?? { task: item.id }} />
                `,
              )}
            <//>
          `,
        )}
        <${MergeQueue} ...${mergeQueue} />
        ${gaps.map(
          (gap) => html`
            <p class="muted">Some work to merge may be missing: ${gap}.</p>
          `,
        )}
      </div>
    </div>
  `;
}

function MergeQueue({ policy, entries }) {
  if (!entries.length) return null;
  function row({ id, title, since, rounds, retry_at: retryAt, landing }) {
    const text = [
      landing.plain.split("\n")[0],
      retryAt > now.value && `next try in ${span(retryAt - now.value)}`,
      rounds > 0 && `sent back ${rounds === 1 ? "once" : `${rounds} times`}`,
    ];
    const look = landing.needs_person ? { tone: "warning", icon: "TriangleAlert" } : { tone: "accent", icon: "Clock" };
    const link = { view: "review", of: id };
    return html`
      <${Row}
        key=${id}
        ...${{ title, since, link }}
        look=${{ ...look, action: "Review" }}
        text=${text.filter(Boolean).join(" · ")}
      />
    `;
  }
  return html`
    <${Group}
      heading=${policy === "pr" ? "Queued for pull requests" : "Merge queue"}
      count=${entries.length}
      results=${policy === "pr" ? [] : entries}
    >
      ${entries.map(row)}
    <//>
  `;
}

// `results` are those that can be merged together.
function Group({ heading, count, results, children }) {
  return html`
    <section aria-label=${heading}>
      <div class="row inbox-heading">
        <h2 class="grow">
          ${heading}
          <span class="muted">${count}</span>
        </h2>
        <${MergeAll} results=${results} />
      </div>
      <ul class="panel rows">
        ${children}
      </ul>
    </section>
  `;
}

function Row({ title, text, since, link, look: { tone, icon, action } }) {
  return html`
    <li>
      <a class="inbox-row" ...${linkProps(link)}>
        <span class="${tone}-text"><${Icon} of=${icons[icon]} size=${16} /></span>
        <span class="grow">
          <strong>${title}</strong>
          <span class="muted clamp"><${Message} text=${capital(text)} /></span>
        </span>
        <${Age} since=${since} />
        <span class="button">${action}</span>
      </a>
    </li>
  `;
}
