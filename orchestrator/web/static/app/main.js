// Asks for the first view's data while that view's code is still loading. So import nothing here that draws.
import { html, render } from "../vendor/ui.js";
import { signIn } from "./api.js";
import { askAhead, forgetAskedAhead, stayCurrent } from "./live.js";
import { boardSlug, go, route } from "./route.js";
import { automation, byLanes, filters, preferences } from "./state.js";

// After this long, the page is drawn without the answers that are missing.
const PATIENCE_MS = 1000;

const askForCards = () => route.value.view || askAhead("/columns", filters.value);

// All in one round trip, unless the settings turn out to filter the cards.
async function askForFirstView() {
  const assumed = filters.value;
  const settings = Promise.all([askAhead("/boards", { board: null }), askAhead("/config")]).then(([boards, config]) => {
    if (!boardSlug.value) go({ board: boards.current }, { replace: true });
    preferences.value = config;
    byLanes.value = config.lane_by_profile;
    return filters.value === assumed || askForCards();
  });
  // What stands above the cards comes with them, or it would push them down under the pointer.
  const above = route.value.view
    ? []
    : [askAhead("/status").then((status) => (automation.value = status)), askAhead("/project")];
  await Promise.all([settings, askForCards(), ...above]);
}

const code = Promise.all([import("./app.js"), import("./shortcuts.js"), import("./accidental-input.js")]);
await signIn();
// A new link pasted into this tab changes only the fragment.
addEventListener("hashchange", () => location.reload());
// Another tab has signed in.
addEventListener("storage", (event) => event.key === "token" && location.reload());
// Each view asks again for itself, and shows its own failure.
await Promise.race([askForFirstView().catch(() => {}), new Promise((done) => setTimeout(done, PATIENCE_MS))]);
const [{ App }, { listenForShortcuts }, { ignoreAccidentalInput }] = await code;
listenForShortcuts();
ignoreAccidentalInput();
render(
  html`
    <${App} />
  `,
  document.getElementById("app"),
);
forgetAskedAhead();
stayCurrent();
