"""Statements on stored plans, and on the text that they replaced.

A plan is `proposed` between being stored and being applied, or `waiting` if a person must approve it first. Applied, it
is `live`, until it is `undone` or `retired` by a later one; a change to a live plan becomes `applied`. One that never
applies ends as `rejected`, `superseded`, `stale` (the card changed first) or `asked` (it held only questions).
"""

from orchestrator.domain import Revision, StoredPlan, Task
from orchestrator.store.codec import to_column
from orchestrator.store.database import Database

_SELECT = """SELECT id, task_id, verb, state, basis, content, model, author, created_at, waits_because, replaced,
             (SELECT COUNT(*) FROM triago_plans WHERE task_id = p.task_id AND id <= p.id) FROM triago_plans p"""
PENDING = ("proposed", "waiting")


class Plans:
    def __init__(self, db: Database) -> None:
        self._db = db

    def propose(
        self, task_id: str, *, verb: str, basis: str, content: str, model: str, author: str, waits_because: str | None
    ) -> StoredPlan:
        for state in PENDING:
            self._restate(task_id, state, "superseded")
        plan_id = self._db.insert_numbered(
            "triago_plans",
            task_id=task_id,
            verb=verb,
            state="waiting" if waits_because else "proposed",
            basis=basis,
            content=content,
            model=model,
            author=author,
            waits_because=waits_because,
            created_at=self._db.now(),
        )
        return self.get(plan_id)

    def of(self, task_id: str) -> list[StoredPlan]:
        return [StoredPlan(*row) for row in self._db.rows(f"{_SELECT} WHERE task_id = ? ORDER BY id", [task_id])]

    def note_replaced(self, plan: StoredPlan, task: Task) -> None:
        before = {"title": task.title, "body": task.body, "assignee": task.assignee}
        self._db.update("triago_plans", plan.id, replaced=to_column(before))

    def mark_undone(self, task_id: str) -> None:
        self._restate(task_id, "live", "undone")
        for state in PENDING:
            self._restate(task_id, state, "stale")

    def get(self, plan_id: int) -> StoredPlan:
        return StoredPlan(*self._db.rows(f"{_SELECT} WHERE id = ?", [plan_id])[0])

    def in_state(self, task_id: str, state: str) -> StoredPlan | None:
        rows = self._db.rows(f"{_SELECT} WHERE task_id = ? AND state = ? ORDER BY id DESC LIMIT 1", [task_id, state])
        return StoredPlan(*rows[0]) if rows else None

    def waiting(self, most: int) -> list[StoredPlan]:
        """Open cards' proposals, newest first."""
        is_open = "EXISTS (SELECT 1 FROM tasks WHERE id = p.task_id AND status NOT IN ('done', 'archived'))"
        rows = self._db.rows(f"{_SELECT} WHERE state = 'waiting' AND {is_open} ORDER BY id DESC LIMIT ?", [most])
        return [StoredPlan(*row) for row in rows]

    def settle(self, plan: StoredPlan, state: str) -> bool:
        """Move a pending plan on. False if it is no longer pending, so that it applies only once."""
        if self.get(plan.id).state not in PENDING:
            return False
        if state == "live":
            self._restate(plan.task_id, "live", "retired")
        self._db.update("triago_plans", plan.id, state=state)
        return True

    def _restate(self, task_id: str, old: str, new: str) -> None:
        self._db.write("UPDATE triago_plans SET state = ? WHERE task_id = ? AND state = ?", [new, task_id, old])

    def keep_revision(self, task: Task) -> None:
        self._db.insert(
            "triago_revisions",
            task_id=task.id,
            title=task.title,
            body=task.body,
            assignee=task.assignee,
            created_at=self._db.now(),
        )

    def revisions(self, task_id: str) -> list[Revision]:
        """People's wordings of the card that a model rewrote, oldest first."""
        sql = "SELECT title, body FROM triago_revisions WHERE task_id = ? ORDER BY id"
        return list(dict.fromkeys(Revision(*row) for row in self._db.rows(sql, [task_id])))
