// Markdown that cannot run, load or disguise anything: HTML is shown as text, and an image as its link.
import { DOMPurify, MarkdownIt } from "../../vendor/markdown.js";
import { html, useLayoutEffect, useRef } from "../../vendor/ui.js";
import { unmasked } from "../format.js";
import { preferences } from "../state.js";

const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const MOST_CHARACTERS = 200_000;
const CLEAN = {
  ALLOWED_TAGS:
    "p br hr h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong s small a table thead tbody tr th td".split(" "),
  ALLOWED_ATTR: ["href", "start"],
  ALLOWED_URI_REGEXP: SAFE_LINK,
  ADD_URI_SAFE_ATTR: ["start"],
  RETURN_DOM_FRAGMENT: true,
};

// Agents read the raw text, so a link's address, a fence's label or an unused reference must not hide words.
const parser = new MarkdownIt({ html: false, linkify: true, breaks: true }).disable(["image", "reference"]);
const { escapeHtml } = parser.utils;
parser.linkify.set({ fuzzyLink: false });
parser.validateLink = (address) => SAFE_LINK.test(address);
parser.normalizeLink = parser.normalizeLinkText = (address) => address;
parser.core.ruler.push("plain_cells", ({ tokens }) => {
  for (const token of tokens) if (/^t[hd]_open$/.test(token.type)) token.attrs = null;
});
parser.renderer.rules.link_close = (tokens, index) => {
  if (tokens[index].info === "auto") return "</a>";
  let start = index;
  while (tokens[start].type !== "link_open" || tokens[start].info === "auto") start--;
  return `</a> <small>(${escapeHtml(tokens[start].attrs.map(([, value]) => value).join(" "))})</small>`;
};
parser.renderer.rules.fence = (tokens, index) =>
  `<pre><small>${escapeHtml(tokens[index].info)}</small><code>${escapeHtml(tokens[index].content)}</code></pre>`;

const letters = (text) => text.replace(/\P{L}+/gu, "").length;

// A spec's criteria are a task list.
function tick(item) {
  const start = (item.querySelector(":scope > p") ?? item).firstChild;
  const box = start?.nodeValue?.match(/^\[([ x])\] /i);
  if (!box) return;
  start.nodeValue = start.nodeValue.slice(box[0].length);
  item.className = box[1] === " " ? "unticked" : "ticked";
}

function fragment(text) {
  const clean = DOMPurify.sanitize(parser.render(text), CLEAN);
  // Whatever else Markdown drops, such as a table's surplus cells, the text is then shown as it was written.
  if (letters(clean.textContent) < letters(text))
    return Object.assign(document.createElement("pre"), { className: "plain", textContent: text });
  for (const link of clean.querySelectorAll("a")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  for (const block of clean.querySelectorAll("pre, table")) block.tabIndex = 0;
  for (const item of clean.querySelectorAll("li")) tick(item);
  return clean;
}

export function Markdown({ text }) {
  if (!text) return null;
  const isPlain = !preferences.value.render_markdown || text.length > MOST_CHARACTERS;
  return isPlain
    ? html`
        <pre class="plain">${unmasked(text)}</pre>
      `
    : html`
        <${Rendered} text=${unmasked(text)} />
      `;
}

function Rendered({ text }) {
  const box = useRef();
  useLayoutEffect(() => box.current.replaceChildren(fragment(text)), [text]);
  return html`
    <div class="markdown" dir="auto" ref=${box} />
  `;
}
