// Files that a person picks or drops. They are read in the browser, and the server is never given a path.
import { html, useRef, useState } from "../../vendor/ui.js";
import { request } from "../api.js";
import { Button } from "./controls.js";

// Throws, before a byte is read, if the file must not or cannot be sent. Returns a pattern that finds a key.
export async function checkFile(file, megabytes) {
  const answer = await request("GET", "/file-name", { params: { name: file.name } });
  if (file.size > megabytes * 2 ** 20)
    throw new Error(`${file.name} is larger than the limit of ${megabytes} MB. Split it.`);
  return new RegExp(answer.key_pattern);
}

// Returns whether files are being dragged over the element, and the handlers to give it.
export function useDrop(onFiles) {
  const [isOver, setOver] = useState(false);
  const withFiles = (handle) => (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    handle(event);
  };
  const handlers = {
    onDragOver: withFiles(() => setOver(true)),
    onDragLeave: (event) => event.currentTarget.contains(event.relatedTarget) || setOver(false),
    onDrop: withFiles((event) => {
      setOver(false);
      onFiles([...event.dataTransfer.files]);
    }),
  };
  return [isOver, handlers];
}

export function FileButton({ onFiles, multiple, children, ...rest }) {
  const input = useRef();
  function take({ target }) {
    const files = [...target.files];
    // Otherwise choosing the same file again, after editing it, would be no change.
    target.value = "";
    if (files.length) onFiles(files);
  }
  return html`
    <${Button} onClick=${() => input.current.click()} children=${children} ...${rest} />
    <input type="file" hidden multiple=${multiple} ref=${input} onChange=${take} />
  `;
}
