"""Statements on "waits for". As in Hermes, parent_id is the prerequisite and child_id the one that waits."""

from orchestrator.domain import Task
from orchestrator.errors import Conflict
from orchestrator.store.database import Database
from orchestrator.store.tasks import OLDEST_FIRST, select_tasks

_REACHES = """
WITH RECURSIVE later(id) AS (
    SELECT child_id FROM task_links WHERE parent_id = ?
    UNION SELECT child_id FROM task_links JOIN later ON parent_id = later.id)
SELECT 1 FROM later WHERE id = ? LIMIT 1"""

# The opposite of Task.finished.
UNFINISHED = "t.status <> 'done' AND (t.status <> 'archived' OR t.completed_at IS NULL)"
_PREREQUISITES = "JOIN task_links l ON l.parent_id = t.id WHERE l.child_id = ?"


class Links:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, prerequisite_id: str, waiter_id: str) -> bool:
        """False if the link was there already. Every link passes through here, so no cycle can."""
        if waiter_id == prerequisite_id or self._db.value(_REACHES, [waiter_id, prerequisite_id]):
            cause = "itself" if waiter_id == prerequisite_id else f"{prerequisite_id}, which already waits for it"
            raise Conflict(f"{waiter_id} cannot wait for {cause}: that would be a cycle.")
        sql = "INSERT INTO task_links (parent_id, child_id) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        return bool(self._db.write(sql, [prerequisite_id, waiter_id]))

    def remove(self, prerequisite_id: str, waiter_id: str) -> bool:
        sql = "DELETE FROM task_links WHERE parent_id = ? AND child_id = ? RETURNING 1"
        return bool(self._db.write(sql, [prerequisite_id, waiter_id]))

    def prerequisites(self, task_id: str) -> list[Task]:
        return select_tasks(self._db, f"{_PREREQUISITES} ORDER BY {OLDEST_FIRST}", [task_id])

    def is_waiting(self, task_id: str) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM tasks t {_PREREQUISITES} AND {UNFINISHED} LIMIT 1", [task_id]))

    def dependants(self, task_id: str) -> list[Task]:
        clauses = f"JOIN task_links l ON l.child_id = t.id WHERE l.parent_id = ? ORDER BY {OLDEST_FIRST}"
        return select_tasks(self._db, clauses, [task_id])

    def stranded(self) -> list[tuple[str, str]]:
        """(prerequisite, waiter) wherever open work waits for a task that was archived unfinished."""
        return self._db.rows(
            """SELECT t.id, waiter.id FROM tasks waiter
               JOIN task_links l ON l.child_id = waiter.id JOIN tasks t ON t.id = l.parent_id
               WHERE waiter.status IN ('triage', 'todo') AND t.status = 'archived' AND t.completed_at IS NULL"""
        )
