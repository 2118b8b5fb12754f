// The edit of one task of a proposal. It stays with that task when a new revision arrives.
import { useState } from "../../vendor/ui.js";
import { useDraft } from "../draft.js";
import { keysNow } from "./plan-tree.js";

// `nodes` are the tasks that a step may name. An editor in which nothing was changed leaves no draft.
export function useStepDraft(task, { revision, tasks }, nodes) {
  const [draft, setDraft, clear] = useDraft(`${task.id}:step`);
  const [untouched, setUntouched] = useState(null);
  const kept = draft ?? (untouched?.revision === revision ? untouched.draft : null);
  const { from, nodes: nodesThen = [], ...step } = kept ?? {};
  const keys = keysNow(nodesThen, kept ? nodes : []);
  const before = from && JSON.parse(from);
  const stored = before && tasks.find(({ key }) => key === keys.get(before.key));
  const withKeysNow = (one) => ({
    ...one,
    key: stored?.key ?? `added-${revision}`,
    needs: one.needs.flatMap((key) => keys.get(key) ?? []),
    part_of: keys.get(one.part_of) ?? "",
  });
  const shown = ({ body, assignee, risk, needs, part_of }) =>
    JSON.stringify([body, assignee, risk, needs, part_of || ""]);
  function leave(forget) {
    setUntouched(null);
    forget();
  }
  return {
    step: kept && withKeysNow(step),
    // The task as the proposal has it now, unless it is new or gone.
    stored,
    isChanged: Boolean(draft),
    isGone: Boolean(before) && !stored,
    isOutdated: Boolean(stored) && shown(stored) !== shown(withKeysNow(before)),
    open: (one) => one && setUntouched({ revision, draft: { ...one, nodes, from: one.key && JSON.stringify(one) } }),
    type: (one) => leave(() => setDraft({ ...one, nodes, from: before && JSON.stringify(withKeysNow(before)) })),
    close: () => leave(() => setDraft(null)),
    saved: () => leave(() => clear(draft)),
  };
}
