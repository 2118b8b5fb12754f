// A person's decisions on suggestions: sending them, and taking them back.
import { useEffect, useRef, useState } from "../../vendor/ui.js";
import { request } from "../api.js";
import { refresh } from "../live.js";
import { boardSlug } from "../route.js";
import { toastError, toastProblem } from "../ui/toasts.js";

// The outcome has `isDone`, `isRefused` or `isUnknown`, or none if the request failed.
// `remarks` is what else there is to tell.
export async function decide(verb, id, more = {}, board = boardSlug.peek()) {
  try {
    // With `keepalive`, the browser delivers it although the page is reloaded.
    const options = { body: { ids: [id], ...more }, params: { board }, keepalive: true };
    const { ok, cards, problems } = await request("POST", `/triage/${verb}`, options);
    if (!ok) toastProblem(problems[id], [id]);
    const start = cards.some((card) => card.started) ? ["It starts as it is."] : [];
    const kept = cards.flatMap((card) => card.unchanged).map((what) => `Left as it is: ${what}.`);
    return { isDone: ok, isRefused: !ok, remarks: [...start, ...kept] };
  } catch (error) {
    toastError(error);
    return { isUnknown: error.isUnknown };
  } finally {
    refresh();
  }
}

// A card leaves the list at its key, and its request goes at once, since one that waited here would die with the page.
export function useDecisions(cards, onBack) {
  const [, redraw] = useState();
  // `made` has the decisions in the order of their keys, one for each card.
  const { current: state } = useRef({ made: [], undoing: Promise.resolve(), board: boardSlug.peek() });
  function update(decision, changes) {
    Object.assign(decision, changes);
    redraw({});
  }
  function forget(isGone) {
    state.made = state.made.filter((one) => !isGone(one));
    redraw({});
  }
  // A card that has left the server's list and is on it again has no decision to take back.
  useEffect(() => {
    const listed = new Set(cards?.map((card) => card.id));
    for (const one of state.made) one.hasLeft ||= !listed.has(one.id);
    forget((one) => one.hasLeft && listed.has(one.id));
  }, [cards]);

  // Resolves to whether it was done. One that may have been stays the last, so that Undo reaches no other card.
  function make({ id, title }, verb, said, more) {
    const decision = { id, title };
    decision.sent = decide(verb, id, more, state.board).then(({ isDone, isUnknown, remarks }) => {
      if (isDone) update(decision, { said: [said, ...remarks].join(" ") });
      else if (isUnknown) update(decision, { isUnknown, said: `It is not known whether “${title}” was decided.` });
      else forget((one) => one === decision);
      return isDone;
    });
    state.made = [...state.made.filter((one) => one.id !== id), decision];
    update(state, { undone: null });
    return decision.sent;
  }
  // The key chooses the decision. If its undo fails, it is the last one still, and no later key takes back another.
  function undo() {
    const decision = state.made.findLast((one) => !one.isUndoing);
    if (!decision) return;
    update(decision, { isUndoing: true });
    state.undoing = Promise.all([state.undoing, decision.sent]).then(async () => {
      if (!decision.isUndoing || !state.made.includes(decision)) return;
      const { isDone, isRefused } = await decide("undo", decision.id, {}, state.board);
      state.undone = isDone && `Took back the decision on “${decision.title}”.`;
      if (isDone || isRefused) forget((one) => one === decision);
      if (isDone) onBack(decision.id);
      else for (const one of state.made) update(one, { isUndoing: false });
    });
  }
  const leaving = new Set(state.made.filter((one) => !one.hasLeft && !one.isUnknown).map((one) => one.id));
  const unsaved = state.made.filter((one) => !one.said || one.isUndoing).length;
  const last = state.made.at(-1);
  const news = state.undone ? `${state.undone}${last ? ` Before that: ${last.said}` : ""}` : last?.said;
  return { waiting: cards?.filter((card) => !leaving.has(card.id)), unsaved, last, news, make, undo };
}
