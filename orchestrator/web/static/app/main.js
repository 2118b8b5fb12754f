import { html, render } from "../vendor/ui.js";
import { signIn } from "./api.js";
import { App } from "./app.js";
import { stayCurrent } from "./live.js";
import { listenForShortcuts } from "./shortcuts.js";
import { ignoreSlips } from "./slips.js";

await signIn();
// A new link pasted into this tab changes only the fragment.
addEventListener("hashchange", () => location.reload());
// Another tab has signed in.
addEventListener("storage", (event) => event.key === "token" && location.reload());
stayCurrent();
listenForShortcuts();
ignoreSlips();
render(
  html`
    <${App} />
  `,
  document.getElementById("app"),
);
