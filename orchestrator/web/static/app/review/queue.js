import { useMemo } from "../../vendor/ui.js";
import { useResource } from "../live.js";

// The server gives each item a list of numbers to sort by.
const byOrder = (first, second) => first.order.map((number, at) => number - second.order[at]).find(Boolean) ?? 0;

// The board's inbox, and the finished work that is not merged. Only git knows of that, so it is asked for less often.
export function useNeeds() {
  const inbox = useResource("/inbox", {}, { rest: 200 }).data;
  const queue = useResource("/ready-to-merge", {}, { every: 30_000, rest: 2000 }).data;
  return useMemo(() => {
    const item = (one, link) => ({ ...one, need: one, link });
    const finished = [
      ...(queue?.ready ?? []).map((one) => item(one, { view: "review", of: one.id })),
      ...(queue?.behind ?? []).map((one) => item(one, null)),
    ];
    return { items: inbox && [...finished, ...inbox].sort(byOrder), gaps: queue?.gaps ?? [] };
  }, [inbox, queue]);
}
