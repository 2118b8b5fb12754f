// What several views share.
import { computed, effect, signal } from "../vendor/ui.js";
import { go, route } from "./route.js";

// The answers of /status and /config.
export const automation = signal(null);
export const preferences = signal(null);
export const profiles = computed(() => automation.value?.profiles ?? []);
export const isAutomatic = computed(() =>
  Boolean(automation.value?.auto_decompose && !automation.value.auto_paused_because),
);

export const NOBODY = "none";
// In the address, it overrides a default tenant.
const ANY_TENANT = "*";

// As text, so that opening a card does not count as a change of the filters.
const chosenFilters = computed(() => {
  const { default_tenant: usualTenant = "", include_archived_by_default: usualArchived } = preferences.value ?? {};
  const { q = "", assignee = "", tenant = usualTenant, archived } = route.value;
  const include_archived = archived ? archived === "yes" : Boolean(usualArchived);
  return JSON.stringify({ q, assignee, tenant: tenant === ANY_TENANT ? "" : tenant, include_archived });
});
export const filters = computed(() => JSON.parse(chosenFilters.value));

export function setFilters(changes) {
  const { q, assignee, tenant, include_archived: withArchived } = { ...filters.peek(), ...changes };
  const usual = preferences.peek();
  const archived = withArchived !== usual.include_archived_by_default && (withArchived ? "yes" : "no");
  go({ q, assignee, tenant: tenant || (usual.default_tenant && ANY_TENANT), archived }, { replace: true });
}

export const byLanes = signal(true);
export const selection = signal(new Set());

// The cards that this page has asked to complete. A check can take minutes.
export const completing = signal([]);

// For new cards. A card in triage has its own `preview`.
export const reviewFirst = signal(localStorage.getItem("review") !== "false");
effect(() => localStorage.setItem("review", reviewFirst.value));

// The server's time, since a phone's clock may differ.
let skew = 0;
export const now = signal(Date.now() / 1000);
setInterval(() => (now.value = Date.now() / 1000 + skew), 1000);

export function setServerTime(seconds) {
  const difference = seconds + 0.5 - Date.now() / 1000;
  skew = Math.abs(difference) > 2 ? difference : 0;
}
