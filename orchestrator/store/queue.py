"""The dispatcher's reads. Each walks an index and stops early, so its cost does not grow with the board."""

import random
from collections.abc import Iterator

from orchestrator.domain import Task
from orchestrator.store.database import Database
from orchestrator.store.links import UNFINISHED
from orchestrator.store.tasks import DISPATCH_ORDER, OLDEST_FIRST, select_tasks

_PAGE = 25
_WINDOW = 100
_SEARCH_AGAIN_SECONDS = 600
_NOT_HELD = "NOT EXISTS (SELECT 1 FROM triago_holds WHERE task_id = t.id)"
_NOT_WAITING = "NOT EXISTS (SELECT 1 FROM triago_plans WHERE task_id = t.id AND state = 'waiting')"

# Jumps from each name to the next in the index, instead of reading every ready task.
_READY_ASSIGNEES = """
WITH RECURSIVE names(name) AS (
    SELECT MIN(assignee) FROM tasks WHERE status = 'ready'
    UNION ALL SELECT (SELECT MIN(assignee) FROM tasks WHERE status = 'ready' AND assignee > name)
    FROM names WHERE name IS NOT NULL)
SELECT name FROM names WHERE name IS NOT NULL"""

_FREE_TO_GO = f"""
SELECT id FROM (SELECT id FROM tasks WHERE status = 'todo' AND rowid >= ? ORDER BY rowid LIMIT ?) waiter
WHERE NOT EXISTS (SELECT 1 FROM triago_holds WHERE task_id = waiter.id) AND NOT EXISTS (
    SELECT 1 FROM task_links l JOIN tasks t ON t.id = l.parent_id WHERE l.child_id = waiter.id AND {UNFINISHED})"""

_TRIAGE_TOUCHED = """
SELECT 1 FROM task_events e CROSS JOIN tasks t WHERE e.id > ? AND t.id = e.task_id AND t.status = 'triage'
UNION ALL SELECT 1 FROM tasks WHERE status = 'triage' AND rowid > ? LIMIT 1"""


class Queue:
    def __init__(self, db: Database) -> None:
        self._db = db
        # The last event, last task and time at which a search of the whole triage column found nothing.
        self._nothing_untried: tuple[int, int, float] | None = None

    def running(self) -> list[Task]:
        return select_tasks(self._db, "WHERE t.status = 'running'", [])

    def ready_assignees(self) -> list[str]:
        return [name for (name,) in self._db.rows(_READY_ASSIGNEES)]

    def ready(self, assignee: str | None) -> Iterator[Task]:
        """One assignee's ready tasks in dispatch order, read as they are needed. Held ones are left out."""
        is_theirs, values = ("t.assignee IS NULL", []) if assignee is None else ("t.assignee = ?", [assignee])
        clauses = f"""WHERE t.status = 'ready' AND {is_theirs} AND {_NOT_HELD}
                      ORDER BY t.priority DESC, {OLDEST_FIRST} LIMIT ?"""
        return self._growing(clauses, values)

    def untried_triage(self) -> Iterator[Task]:
        """Cards that auto-decompose has not failed on, and that are not held."""
        clauses = f"""WHERE t.status = 'triage' AND {_NOT_HELD} AND {_NOT_WAITING}
                      AND NOT EXISTS (SELECT 1 FROM triago_setbacks WHERE task_id = t.id)
                      ORDER BY {DISPATCH_ORDER} LIMIT ?"""
        if self._nothing_untried and self._is_large_and_untouched(*self._nothing_untried):
            return
        last_event, last_task = self._high_water()
        self._nothing_untried = last_event, last_task, self._db.clock()
        for task in self._growing(clauses, []):
            self._nothing_untried = None
            yield task

    def _high_water(self) -> tuple[int, int]:
        sql = "SELECT (SELECT MAX(id) FROM task_events), (SELECT MAX(rowid) FROM tasks)"
        last_event, last_task = self._db.rows(sql)[0]
        return last_event or 0, last_task or 0

    def _is_large_and_untouched(self, last_event: int, last_task: int, searched_at: float) -> bool:
        """Spares a backlog of held cards a search at every tick. An edit that left no event is found late."""
        is_large = self._db.value("SELECT 1 FROM tasks WHERE status = 'triage' LIMIT 1 OFFSET ?", [_WINDOW])
        if not is_large or self._db.clock() - searched_at > _SEARCH_AGAIN_SECONDS:
            return False
        high_water = self._high_water()
        if self._db.value(_TRIAGE_TOUCHED, [last_event, last_task]):
            return False
        self._nothing_untried = (*high_water, searched_at)
        return True

    def set_back_triage(self) -> list[Task]:
        """The others, longest untried first."""
        clauses = f"""WHERE t.id IN (SELECT task_id FROM triago_setbacks) AND +t.status = 'triage'
                      AND {_NOT_HELD} AND {_NOT_WAITING}
                      ORDER BY (SELECT last_at FROM triago_setbacks WHERE task_id = t.id), t.rowid"""
        return select_tasks(self._db, clauses, [])

    def unblocked_todo(self, *, thorough: bool) -> list[str]:
        """Tasks that another program freed without promoting. Unless thorough, a random window is looked at."""
        if thorough:
            return [task_id for (task_id,) in self._db.rows(_FREE_TO_GO, [0, 2**31])]
        starts = (0, random.randint(0, self._db.value("SELECT MAX(rowid) FROM tasks") or 0))
        found = (self._db.rows(_FREE_TO_GO, [start, _WINDOW]) for start in starts)
        return list(dict.fromkeys(task_id for rows in found for (task_id,) in rows))

    def _growing(self, clauses: str, values: list[str]) -> Iterator[Task]:
        # No offset: the reader changes tasks as it goes, which would shift one.
        seen: set[str] = set()
        limit = _PAGE
        while True:
            page = select_tasks(self._db, clauses, [*values, limit])
            yield from [task for task in page if task.id not in seen]
            if len(page) < limit:
                return
            seen.update(task.id for task in page)
            limit *= 4
