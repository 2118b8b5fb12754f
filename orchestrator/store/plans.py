"""Statements on stored plans, and on the text that they replaced.

A plan is `proposed`, then `live` once applied and `retired` when another takes its place.
It is `stale` if the card changed first, and `asked` if it held only questions.
"""

from orchestrator.domain import Revision, StoredPlan, Task
from orchestrator.store.database import Database

_SELECT = "SELECT id, task_id, verb, state, basis, content, model FROM triago_plans"


class Plans:
    def __init__(self, db: Database) -> None:
        self._db = db

    def propose(self, task_id: str, *, verb: str, basis: str, content: str, model: str, author: str) -> StoredPlan:
        self._restate(task_id, "proposed", "stale")
        plan_id = self._db.insert_numbered(
            "triago_plans",
            task_id=task_id,
            verb=verb,
            state="proposed",
            basis=basis,
            content=content,
            model=model,
            author=author,
            created_at=self._db.now(),
        )
        return self.get(plan_id)

    def get(self, plan_id: int) -> StoredPlan:
        return StoredPlan(*self._db.rows(f"{_SELECT} WHERE id = ?", [plan_id])[0])

    def in_state(self, task_id: str, state: str) -> StoredPlan | None:
        rows = self._db.rows(f"{_SELECT} WHERE task_id = ? AND state = ? ORDER BY id DESC LIMIT 1", [task_id, state])
        return StoredPlan(*rows[0]) if rows else None

    def settle(self, plan: StoredPlan, state: str) -> bool:
        """Move a proposed plan on. False if it is no longer proposed, so that it applies only once."""
        if self.get(plan.id).state != "proposed":
            return False
        if state == "live":
            self._restate(plan.task_id, "live", "retired")
        self._db.write("UPDATE triago_plans SET state = ? WHERE id = ?", [state, plan.id])
        return True

    def _restate(self, task_id: str, old: str, new: str) -> None:
        self._db.write("UPDATE triago_plans SET state = ? WHERE task_id = ? AND state = ?", [new, task_id, old])

    def keep_revision(self, task: Task, plan_id: int | None) -> None:
        self._db.insert(
            "triago_revisions",
            task_id=task.id,
            plan_id=plan_id,
            title=task.title,
            body=task.body,
            assignee=task.assignee,
            created_at=self._db.now(),
        )

    def revisions(self, task_id: str) -> list[Revision]:
        """People's wordings of the card that a model rewrote, oldest first."""
        sql = "SELECT title, body FROM triago_revisions WHERE task_id = ? ORDER BY id"
        return [Revision(*row) for row in self._db.rows(sql, [task_id])]
