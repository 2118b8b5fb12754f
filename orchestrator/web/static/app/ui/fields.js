// How a field of draft.js is shown: what is not saved, why, and what someone else wrote meanwhile.
import { html, useState } from "../../vendor/ui.js";
import { useField } from "../draft.js";
import { capital } from "../format.js";
import { Button, Notice } from "./controls.js";

export function FieldNotice({ theirs, failure }) {
  if (theirs !== null)
    return html`
      <${Notice} tone="warning" title="This was changed while you were editing. It now reads:">
        ${theirs || "(nothing)"}
      <//>
    `;
  return html`
    <${Notice} tone="danger slim" title="Not saved">${failure && capital(failure)}<//>
  `;
}

export const SaveOrDiscard = ({ theirs, discard }) => html`
  <${Button} quiet onClick=${discard}>Discard<//>
  <${Button} primary type="submit">${theirs === null ? "Save" : "Replace it with mine"}<//>
`;

// One line that saves when it is left. Escape keeps the typing as a draft, unsaved.
export function SavedInput({ draft, value, store, ...rest }) {
  const field = useField(draft, String(value ?? ""), store);
  const [isTyping, setTyping] = useState(false);
  async function leave() {
    if (isTyping && field.isChanged && field.theirs === null) await field.save();
    setTyping(false);
  }
  function onInput(event) {
    setTyping(true);
    field.type(event.target.value);
  }
  function onKeyDown(event) {
    if (event.isComposing || !field.isChanged) return;
    if (event.key === "Escape" && isTyping) setTyping(false);
    else if (event.key !== "Enter") return;
    else if (isTyping) event.target.blur();
    else if (field.theirs === null) field.save();
    event.preventDefault();
  }
  const isLeftOver = field.isChanged && (!isTyping || field.theirs !== null);
  return html`
    <div class="saved-input">
      <input
        value=${field.text}
        aria-invalid=${isLeftOver}
        onInput=${onInput}
        onBlur=${leave}
        onKeyDown=${onKeyDown}
        ...${rest}
      />
      ${
        isLeftOver &&
        html`
          <${FieldNotice} theirs=${field.theirs} failure=${field.failure ?? "this is a draft."} />
          <div class="row end">
            <${Button} quiet onClick=${field.discard}>Discard<//>
            <${Button} onClick=${field.save}>${field.theirs === null ? "Save" : "Replace it with mine"}<//>
          </div>
        `
      }
    </div>
  `;
}
