// What several views share.
import { computed, effect, signal } from "../vendor/ui.js";

// The answers of /status and /config.
export const automation = signal(null);
export const preferences = signal(null);
export const profiles = computed(() => automation.value?.profiles ?? []);
export const isAutomatic = computed(() =>
  Boolean(automation.value?.auto_decompose && !automation.value.auto_paused_because),
);

export const filters = signal({ q: "", assignee: "", tenant: "", include_archived: false });
export const byLanes = signal(true);
export const selection = signal(new Set());

// The verb that this page has asked a model for, by card.
export const asking = signal({});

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
