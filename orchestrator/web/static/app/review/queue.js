import { useMemo } from "../../vendor/ui.js";
import { capital } from "../format.js";
import { useResource } from "../live.js";

// The board's inbox, and the finished work that is not merged. Only git knows of that, so it is asked for less often.
export function useNeeds() {
  const inbox = useResource("/inbox", {}, { rest: 200 }).data;
  const queue = useResource("/ready-to-merge", {}, { every: 30_000, rest: 2000 }).data;
  return useMemo(() => {
    const item = (kind, text, { id, title, since }) => ({
      id,
      title,
      need: { kind, text, since },
      link: kind !== "behind" ? { view: "review", of: id } : null,
    });
    const finished = [
      ...(queue?.ready ?? []).map((one) =>
        one.fault
          ? item("unmergeable", capital(one.fault), one)
          : item("merge", one.has_pull_request ? "It has a pull request." : one.summary, one),
      ),
      ...(queue?.behind ?? []).map((one) => item("behind", capital(one.fault), one)),
    ];
    return { items: inbox && [...finished, ...inbox], gaps: queue?.gaps ?? [] };
  }, [inbox, queue]);
}
