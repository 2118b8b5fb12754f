import { html } from "../../vendor/ui.js";
import { Message } from "../ui/controls.js";

// One row of a panel of settings.
export function Setting({ name, help, children }) {
  return html`
    <label class="setting">
      <span class="grow">
        <strong>${name}</strong>
        <span class="muted"><${Message} text=${help} /></span>
      </span>
      ${children}
    </label>
  `;
}
