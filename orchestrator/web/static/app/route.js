// The board, the view, the filters and the open card live in the address, so that links and the back button work.
import { computed, signal } from "../vendor/ui.js";

const read = () => Object.fromEntries(new URLSearchParams(location.search));

export const route = signal(read());
export const boardSlug = computed(() => route.value.board);

export function linkTo(changes) {
  // One board's filters would hide another's cards.
  const { board, view } = route.peek();
  const base = board && changes.board && changes.board !== board ? { view } : route.peek();
  const kept = Object.entries({ ...base, ...changes }).filter(([, value]) => value);
  return kept.length ? `/?${new URLSearchParams(kept)}` : "/";
}

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(changes));
  route.value = read();
}

export function linkProps(changes) {
  const onClick = (event) => {
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  return { href: linkTo(changes), onClick };
}

addEventListener("popstate", () => (route.value = read()));
