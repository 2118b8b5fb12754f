import { html, render } from "../vendor/ui.js";
import { signIn } from "./api.js";
import { App } from "./app.js";
import { stayCurrent } from "./live.js";
import { listenForShortcuts } from "./shortcuts.js";
import { ignoreAccidentalInput } from "./accidental-input.js";

await signIn();
// A new link pasted into this tab changes only the fragment.
addEventListener("hashchange", () => location.reload());
// Another tab has signed in.
addEventListener("storage", (event) => event.key === "token" && location.reload());
stayCurrent();
listenForShortcuts();
ignoreAccidentalInput();
render(
  html`
    <${App} />
  `,
  document.getElementById("app"),
);
