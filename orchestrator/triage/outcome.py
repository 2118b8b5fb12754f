"""What became of one card, and Hermes's JSON for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.domain import Call
from orchestrator.errors import TriagoError

Verb = Literal["decompose", "specify"]


@dataclass(frozen=True)
class Outcome:
    verb: Verb
    task_id: str
    ok: bool
    reason: str
    child_ids: Sequence[str] = ()
    new_title: str | None = None
    notes: Sequence[str] = ()
    calls: Sequence[Call] = ()
    # None when it is not ok means that the planner asked questions.
    error: TriagoError | None = None

    def json(self) -> dict[str, Any]:
        graph = {"fanout": bool(self.child_ids), "child_ids": list(self.child_ids) or None}
        head = {"task_id": self.task_id, "ok": self.ok, "reason": self.reason}
        return head | (graph if self.verb == "decompose" else {}) | {"new_title": self.new_title}
