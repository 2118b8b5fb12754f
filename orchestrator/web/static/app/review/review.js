// The review of a task's or a plan's work: its checks, cost and diff.
import { html, icons, useRef, useState } from "../../vendor/ui.js";
import { useDraft } from "../draft.js";
import { Markdown } from "../drawer/markdown.js";
import { counted, unmasked } from "../format.js";
import { linkProps, route } from "../route.js";
import { Hint, Icon, Notice, Section, Warnings } from "../ui/controls.js";
import { Decision } from "./decision.js";
import { Evidence } from "./evidence.js";
import { Files } from "./files.js";
import { LineCounts, Standing, reviewLink, shortCommit, useReview } from "./summary.js";

export default function ReviewView() {
  return html`
    <${Review} key=${route.value.of} id=${route.value.of ?? "none"} />
  `;
}

const tipsOf = (review) => review.branches.map((branch) => branch.commit).join();

// The changes stay as they were opened, so that a merge never takes a commit that slid in under the reader.
// `showLatest` is given while the branch is elsewhere.
function useSteadyReview(id) {
  const { data: latest, error } = useReview(id);
  const read = useRef();
  const [, redraw] = useState();
  const hasMoved = read.current?.branches.length > 0 && !latest.merged_into && tipsOf(latest) !== tipsOf(read.current);
  if (!hasMoved) return { review: (read.current = latest), error };
  const { branches, proof, checks } = read.current;
  function showLatest() {
    read.current = latest;
    redraw({});
  }
  return { review: { ...latest, branches, proof, checks }, error, showLatest };
}

function Review({ id }) {
  const { review, error, showLatest } = useSteadyReview(id);
  const [words, setWords] = useDraft(`${id}:changes`);
  const page = useRef();
  function quote(place) {
    setWords(words?.trim() ? `${words.trimEnd()}\n${place}` : place);
    page.current.parentElement.querySelector(".verdict textarea")?.focus();
  }
  return html`
    <div class="page" ref=${page}>
      <div class="page-body review">
        <${Notice} tone="danger" title="The changes cannot be read">${error?.message}<//>
        <${Notice} icon=${icons.LoaderCircle}>${!review && !error && "Reading the changes…"}<//>
        ${
          review &&
          html`
            <${Heading} review=${review} />
            <${Evidence} review=${review} />
            <${Warnings} texts=${[...review.omissions, ...review.warnings]} />
            ${review.branches.map(
              (branch) => html`
                <${Section}
                  key=${branch.commit}
                  title="${review.branches.length > 1 ? `${branch.title}: ` : ""}${counted(branch.files.length, "file")} changed"
                  tools=${html`
                    <${LineCounts} files=${branch.files} />
                  `}
                >
                  <${Files} branch=${branch} onQuote=${review.can_request_changes ? quote : () => {}} />
                <//>
              `,
            )}
            <${Hint}>${!review.branches.length && "No change has been committed."}<//>
          `
        }
      </div>
    </div>
    ${
      review &&
      html`
        <${Decision} review=${review} showLatest=${showLatest} />
      `
    }
  `;
}

function Heading({ review }) {
  const { task, root, base, branches, summary } = review;
  return html`
    <div class="stack">
      <h1 class="wrap" dir="auto">${unmasked(task.title)}</h1>
      <div class="row muted">
        <${Standing} review=${review} />
        ${
          branches.length === 1 &&
          html`
            <code class="wrap">${branches[0].branch}</code>
            <code title="The commit that is shown">${shortCommit(branches[0].commit)}</code>
            ${
              base &&
              html`
                <${Icon} of=${icons.ArrowRight} size=${12} />
                <code>${base}</code>
              `
            }
          `
        }
        <span class="grow" />
        ${
          root &&
          html`
            <a ...${reviewLink(root.id)}>Review the whole plan</a>
          `
        }
        <a ...${linkProps({ task: task.id })}>Open the card</a>
      </div>
      <${Markdown} text=${summary} />
    </div>
  `;
}
