"""Statements on cards' pull requests, and on the feedback that their agents were given."""

from dataclasses import asdict, replace
from typing import Any

from orchestrator.domain.problem import Conflict
from orchestrator.domain.pull import PULL_REQUEST_MOVES, Feedback, Pull, PullRequestState
from orchestrator.store.database import Statements, marks


class Pulls(Statements):
    def find(self, task_id: str) -> Pull | None:
        return self._db.record(Pull, "triago_pulls WHERE task_id = ?", task_id)

    def url_of(self, task_id: str) -> str | None:
        return pull.url if (pull := self.find(task_id)) else None

    def in_state(self, *states: PullRequestState) -> list[Pull]:
        return self._unarchived(f"state IN ({marks(states)})", *map(str, states))

    def unsettled(self) -> list[Pull]:
        return self._unarchived("is_settled = 0")

    def _unarchived(self, where: str, *values: str) -> list[Pull]:
        """Archiving a card is how a person says that its pull request is no longer Triago's business."""
        is_live = "EXISTS (SELECT 1 FROM tasks t WHERE t.id = task_id AND t.status <> 'archived')"
        return self._db.records(Pull, f"triago_pulls WHERE {where} AND {is_live} ORDER BY task_id", *values)

    def add(self, pull: Pull) -> None:
        """It replaces the card's earlier one, with that one's feedback."""
        self._db.write("DELETE FROM triago_feedback WHERE task_id = ?", [pull.task_id])
        self._put(replace(pull, since=self._db.now(), checks_since=self._db.now()))

    def update(self, pull: Pull, **changes: Any) -> Pull:
        """`pull` must have been read in this transaction."""
        if (state := changes.get("state", pull.state)) != pull.state:
            if state not in PULL_REQUEST_MOVES.get(pull.state, PullRequestState):
                raise Conflict(f"The pull request of {pull.task_id} cannot go from {pull.state} to {state}.")
            changes["since"] = self._db.now()
        if any(changes.get(name, getattr(pull, name)) != getattr(pull, name) for name in ("head", "checks")):
            changes["checks_since"] = self._db.now()
        self._put(changed := replace(pull, **changes))
        return changed

    def _put(self, pull: Pull) -> None:
        self._db.upsert("triago_pulls", "task_id", **asdict(pull) | {"state": str(pull.state)})

    def feedback(self, task_id: str) -> list[Feedback]:
        return self._db.records(Feedback, "triago_feedback WHERE task_id = ? ORDER BY round_number, item", task_id)

    def put_feedback(self, one: Feedback) -> None:
        self._db.upsert("triago_feedback", "task_id, kind, item", **asdict(one) | {"kind": str(one.kind)})

    def close_unanswered(self, task_id: str) -> None:
        self._db.write("UPDATE triago_feedback SET is_answered = 1 WHERE task_id = ?", [task_id])

    def forget_unanswered(self, task_id: str) -> None:
        self._db.write("DELETE FROM triago_feedback WHERE task_id = ? AND is_answered = 0", [task_id])
