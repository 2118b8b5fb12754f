// The edit of one task of a proposal. A model gives keys anew in each revision, so the draft follows titles instead.
import { useState } from "../../vendor/ui.js";
import { useDraft } from "../draft.js";

// `others` are the tasks that a step may name. An editor in which nothing was changed leaves no draft.
export function useStepDraft(task, { revision, tasks }, others) {
  const [draft, setDraft, clear] = useDraft(`${task.id}:step`);
  const [untouched, setUntouched] = useState(null);
  const kept = draft ?? (untouched?.revision === revision ? untouched.draft : null);
  const titles = Object.fromEntries(others.map(({ id, title }) => [id, title]));
  const { from, titles: titlesThen = titles, ...step } = kept ?? {};
  const before = from && JSON.parse(from);
  const stored = before && tasks.find(({ title }) => title === before.title);
  const keyNow = (key) =>
    key && titlesThen[key] === titles[key] ? key : others.find(({ title }) => title === titlesThen[key])?.id;
  const withKeysNow = (one) => ({
    ...one,
    key: stored?.key ?? `added-${revision}`,
    needs: one.needs.flatMap((key) => keyNow(key) ?? []),
    part_of: keyNow(one.part_of) ?? "",
  });
  const shown = ({ body, assignee, risk, needs, part_of }) =>
    JSON.stringify([body, assignee, risk, needs, part_of || ""]);
  function leave(forget) {
    setUntouched(null);
    forget();
  }
  return {
    editing: kept && withKeysNow(step),
    // The task as the proposal has it now, unless it is new or gone.
    stored,
    isGone: Boolean(before) && !stored,
    isOutdated: Boolean(stored) && shown(stored) !== shown(withKeysNow(before)),
    open: (one) => one && setUntouched({ revision, draft: { ...one, titles, from: one.key && JSON.stringify(one) } }),
    type: (one) => leave(() => setDraft({ ...one, titles, from: before && JSON.stringify(withKeysNow(before)) })),
    close: () => leave(() => setDraft(null)),
    saved: () => leave(() => clear(draft)),
  };
}
