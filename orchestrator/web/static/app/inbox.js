import { html, icons } from "../vendor/ui.js";
import { capital } from "./format.js";
import { linkProps } from "./route.js";
import { Age } from "./ui/badges.js";
import { Icon } from "./ui/controls.js";

export function Inbox({ items, gaps }) {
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
        ${
          items?.length === 0 &&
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
            <section aria-label=${group.heading}>
              <h2>
                ${group.heading}
                <span class="muted">${group.items.length}</span>
              </h2>
              <ul class="panel rows">
                ${group.items.map(
                  (item) => html`
                    <li key=${item.id}>
                      <a class="inbox-row" ...${linkProps(item.link ?? { task: item.id })}>
                        <span class="${group.tone}-text"><${Icon} of=${icons[group.icon]} size=${16} /></span>
                        <span class="grow">
                          <strong>${item.title}</strong>
                          <span class="muted clamp">${capital(item.need.text)}</span>
                        </span>
                        <${Age} since=${item.need.since} />
                        <span class="button">${group.action}</span>
                      </a>
                    </li>
                  `,
                )}
              </ul>
            </section>
          `,
        )}
        ${gaps.map(
          (gap) => html`
            <p class="muted">Some work to merge may be missing: ${gap}.</p>
          `,
        )}
      </div>
    </div>
  `;
}
