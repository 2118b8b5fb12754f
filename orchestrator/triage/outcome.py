"""The result of planning one card, and Hermes's JSON for that result."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from orchestrator.domain.plan import Call, StoredPlan
from orchestrator.domain.problem import TriagoError

Verb = Literal["decompose", "specify", "replan"]


@dataclass(frozen=True)
class Outcome:
    verb: str
    task_id: str
    ok: bool
    reason: str
    child_ids: Sequence[str] = ()
    new_title: str | None = None
    notes: Sequence[str] = ()
    calls: Sequence[Call] = ()
    # If `ok` is False and there is no error, the planner asked questions.
    error: TriagoError | None = None
    # The plan, if it waits for a person.
    proposal: StoredPlan | None = None

    def json(self) -> dict[str, Any]:
        from orchestrator.board.details import plan_json

        graph = {"fanout": bool(self.child_ids), "child_ids": list(self.child_ids) or None}
        head = {"task_id": self.task_id, "ok": self.ok, "reason": self.reason}
        waiting = {"proposal": plan_json(self.proposal)} if self.proposal else {}
        return head | (graph if self.verb != "specify" else {}) | {"new_title": self.new_title} | waiting


def waiting_outcome(stored: StoredPlan) -> Outcome:
    return Outcome(stored.verb, stored.task_id, True, f"awaiting approval: {stored.waits_because}", proposal=stored)


def applied_outcome(stored: StoredPlan, child_ids: Sequence[str]) -> Outcome:
    plan = json.loads(stored.content)
    done = Outcome(stored.verb, stored.task_id, True, "replanned", child_ids, notes=plan["notes"])
    if stored.verb == "replan":
        return done
    if not plan["tasks"]:
        return replace(
            done, ok=False, reason=f"the planner has questions. Answer them in a comment: {' '.join(plan['questions'])}"
        )
    if child_ids:
        in_all = f", with {len(plan['tasks'])} tasks in all" if len(plan["tasks"]) > len(child_ids) else ""
        return replace(done, reason=f"decomposed into {len(child_ids)} children{in_all}")
    reason = "specified" if stored.verb == "specify" else "single task (no fanout)"
    return replace(done, reason=reason, new_title=plan["tasks"][0]["title"])
