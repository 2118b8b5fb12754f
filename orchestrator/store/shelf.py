"""Statements on the shelf: tasks that Hermes sees as `scheduled`, and so leaves alone. We read their own status."""

from orchestrator.domain import Status, Task
from orchestrator.store.database import Database

SHELVED_FROM = (Status.TRIAGE, Status.TODO, Status.READY)
# A row counts only while the task is `scheduled`, since a person may have moved it on in Hermes.
OWN_STATUS = """CASE t.status WHEN 'scheduled'
    THEN COALESCE((SELECT status FROM triago_shelf WHERE task_id = t.id), t.status) ELSE t.status END"""


class Shelf:
    def __init__(self, db: Database) -> None:
        self._db = db

    def has(self, task_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM triago_shelf WHERE task_id = ?", [task_id]))

    def is_empty(self) -> bool:
        return not self._db.value("SELECT 1 FROM triago_shelf LIMIT 1")

    def put(self, task: Task, ends_at: int | None) -> None:
        self._db.upsert("triago_shelf", "task_id", task_id=task.id, status=task.status, ends_at=ends_at)
        self._db.update("tasks", task.id, status=Status.SCHEDULED)

    def take_down(self, task_id: str) -> None:
        for (status,) in self._db.write("DELETE FROM triago_shelf WHERE task_id = ? RETURNING status", [task_id]):
            self._db.write("UPDATE tasks SET status = ? WHERE id = ? AND status = 'scheduled'", [status, task_id])

    def next_end(self) -> int | None:
        ends_at: int | None = self._db.value("SELECT MIN(ends_at) FROM triago_shelf")
        return ends_at

    def lapsed(self) -> list[str]:
        rows = self._db.rows("SELECT task_id FROM triago_shelf WHERE ends_at <= ?", [self._db.now()])
        return [task_id for (task_id,) in rows]

    def candidates(self) -> list[str]:
        """What is on it, and what may belong there together with its subtasks."""
        sql = """SELECT task_id FROM triago_shelf UNION SELECT task_id FROM triago_holds
                 UNION SELECT task_id FROM triago_plans WHERE state = 'waiting'
                 UNION SELECT task_id FROM triago_setbacks WHERE next_at IS NULL"""
        return [task_id for (task_id,) in self._db.rows(sql)]
