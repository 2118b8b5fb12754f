"""A page's reads. All but the counts walk an index and stop early."""

from collections.abc import Sequence
from typing import Any, Literal

from orchestrator.domain import Status, Task
from orchestrator.store.database import Database
from orchestrator.store.shelf import OWN_STATUS, SHELVED_FROM, Shelf
from orchestrator.store.tasks import OLDEST_FIRST, TaskFilter, select_tasks

_LAST_FINISHED = "t.completed_at DESC NULLS LAST, t.rowid DESC"
_NEWEST = "t.created_at DESC, t.rowid DESC"
# A new idea must be seen at once, however long the backlog is.
_ORDERS: dict[str, str] = {
    Status.TRIAGE: f"t.priority DESC, {_NEWEST}",
    Status.DONE: _LAST_FINISHED,
    Status.ARCHIVED: _LAST_FINISHED,
}

# Jumps from each value to the next in an index, instead of reading every task.
_DISTINCT = """
WITH RECURSIVE found(value) AS (
    SELECT MIN({0}) FROM tasks
    UNION ALL SELECT (SELECT MIN({0}) FROM tasks WHERE {0} > value) FROM found WHERE value IS NOT NULL)
SELECT value FROM found WHERE value IS NOT NULL"""


class Columns:
    def __init__(self, db: Database) -> None:
        self._db = db

    def values_of(self, column: Literal["status", "assignee", "tenant"]) -> list[str]:
        return [value for (value,) in self._db.rows(_DISTINCT.format(column))]

    def page(self, statuses: Sequence[str], wanted: TaskFilter, offset: int, limit: int) -> list[Task]:
        """In the order of the first status's column."""
        where, values = self._among(statuses, wanted)
        order = _ORDERS.get(statuses[0], f"t.priority DESC, {OLDEST_FIRST}")
        return select_tasks(self._db, f"WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?", [*values, limit, offset])

    def count(self, statuses: Sequence[str], wanted: TaskFilter) -> int:
        where, values = self._among(statuses, wanted)
        return int(self._db.value(f"SELECT COUNT(*) FROM tasks t WHERE {where}", values))

    def newest(self, wanted: TaskFilter, limit: int) -> list[Task]:
        where, values = wanted.where()
        return select_tasks(self._db, f"WHERE {where} ORDER BY t.rowid DESC LIMIT ?", [*values, limit])

    def planned_for_nobody(self, limit: int) -> list[Task]:
        clauses = """WHERE t.status = 'todo' AND t.assignee IS NULL
                     AND EXISTS (SELECT 1 FROM triago_plans WHERE task_id = t.id AND state = 'live') LIMIT ?"""
        return select_tasks(self._db, clauses, [limit])

    def parked(self, limit: int) -> list[Task]:
        clauses = "WHERE t.id IN (SELECT task_id FROM triago_setbacks WHERE next_at IS NULL)"
        return select_tasks(self._db, f"{clauses} AND {OWN_STATUS} = 'triage' LIMIT ?", [limit])

    def _among(self, statuses: Sequence[str], wanted: TaskFilter) -> tuple[str, list[Any]]:
        (where, values), marks = wanted.where(), ", ".join("?" * len(statuses))
        if {*SHELVED_FROM, Status.SCHEDULED}.isdisjoint(statuses) or Shelf(self._db).is_empty():
            if len(statuses) == 1:
                # Spelt out, or no partial index is used.
                return f"t.status = '{Status(statuses[0])}' AND {where}", values
            return f"t.status IN ({marks}) AND {where}", [*statuses, *values]
        # No index has these in order, so they are sorted.
        shown = f"t.status IN ({marks}, 'scheduled') AND {OWN_STATUS} IN ({marks})"
        return f"{shown} AND {where}", [*statuses, *statuses, *values]
