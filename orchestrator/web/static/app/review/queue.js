import { useMemo } from "../../vendor/ui.js";
import { useIsLanding } from "../jobs.js";
import { useResource } from "../live.js";
import { route } from "../route.js";

// The server gives each item a list of numbers to sort by.
const byOrder = (first, second) => first.order.map((number, at) => number - second.order[at]).find(Boolean) ?? 0;

// The board's inbox, and the finished work that is not merged. Only git knows of that, so it is asked for less often.
export function useNeeds() {
  const inbox = useResource("/inbox", {}, { rest: 200 }).data;
  const isHeld = useIsLanding(route.value.view === "review" && route.value.of);
  const queue = useResource("/ready-to-merge", {}, { every: 30_000, rest: 2000, isHeld }).data;
  return useMemo(() => {
    const item = (one, link) => ({ ...one, need: one, link });
    const mergeQueue = queue?.merge_queue ?? { entries: [] };
    // The merge queue has its own list, in its own order. A person's own failed try is told as any other.
    const isQueued = ({ id, group }) => group !== "not_landed" && mergeQueue.entries.some((entry) => entry.id === id);
    // Work whose pull request has stalled, or was closed, is listed for that.
    const isListed = (one) => isQueued(one) || (one.has_pull_request && inbox?.some(({ id }) => id === one.id));
    const finished = [
      ...(queue?.ready ?? []).filter((one) => !isListed(one)).map((one) => item(one, { view: "review", of: one.id })),
      ...(queue?.behind ?? []).map((one) => item(one, null)),
    ];
    const items = inbox && [...finished, ...inbox].sort(byOrder);
    const left = mergeQueue.entries.filter((entry) => entry.landing.needs_person);
    const count = items && items.length + left.filter(({ id }) => !items.some((one) => one.id === id)).length;
    return { items, count, mergeQueue, gaps: queue?.gaps ?? [] };
  }, [inbox, queue]);
}
