"""The reads that the dispatcher, the dashboard and the diagnostics repeat all day.

Apart from the counts, each follows an index and stops early, so that its cost does not grow with the board.
A query may leave out tasks that are sure to wait. Whether the others do is for board/waits.py to say.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from orchestrator.domain.task import Status, Task
from orchestrator.store.database import Database, Statements, marks
from orchestrator.store.graph import UNFINISHED
from orchestrator.store.holds import HIDEABLE, REAL_STATUS, HiddenTasks
from orchestrator.store.plans import AWAITS_DECISION
from orchestrator.store.tasks import DISPATCH_ORDER, OLDEST_FIRST, TaskFilter, select_tasks, stream_tasks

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
    """The dispatcher's reads."""

    def __init__(self, db: Database) -> None:
        self._db = db
        # A task with a malformed id cannot be changed by that id, so automation passes over it until it is mended.
        self._has_id = db.is_text("t.id")
        self._free_to_go = f"{_FREE_TO_GO} AND {db.is_text('waiter.id')}"
        # The last event, last task and time at which a search of the whole triage column found nothing.
        self._nothing_untried: tuple[int, int, float] | None = None

    def running(self) -> list[Task]:
        return select_tasks(self._db, f"WHERE t.status = 'running' AND {self._has_id}", [])

    def ready_assignees(self) -> list[str]:
        return list(dict.fromkeys(self._db.column(_READY_ASSIGNEES)))

    def ready(self, assignee: str | None) -> Iterator[Task]:
        """One assignee's ready tasks in dispatch order, read as they are needed. Held ones are left out."""
        is_theirs, values = ("t.assignee IS NULL", []) if assignee is None else ("t.assignee = ?", [assignee])
        clauses = f"""WHERE t.status = 'ready' AND {is_theirs} AND {_NOT_HELD} AND {self._has_id}
                      ORDER BY t.priority DESC, {OLDEST_FIRST} LIMIT ?"""
        return self._growing(clauses, values)

    def untried_triage(self) -> Iterator[Task]:
        """Cards that auto-decompose has not failed on, and that are not held."""
        clauses = f"""WHERE t.status = 'triage' AND {_NOT_HELD} AND {_NOT_WAITING} AND NOT {AWAITS_DECISION}
                      AND NOT EXISTS (SELECT 1 FROM triago_setbacks WHERE task_id = t.id) AND {self._has_id}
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
        """Whether the search can be skipped, so that a long backlog of held cards is not read at every tick.

        Another program may edit a card without adding an event, so the search is still repeated now and then.
        """
        is_large = self._db.value("SELECT 1 FROM tasks WHERE status = 'triage' LIMIT 1 OFFSET ?", [_WINDOW])
        if not is_large or self._db.clock() - searched_at > _SEARCH_AGAIN_SECONDS:
            return False
        high_water = self._high_water()
        if self._db.value(_TRIAGE_TOUCHED, [last_event, last_task]):
            return False
        self._nothing_untried = (*high_water, searched_at)
        return True

    def failed_triage(self) -> list[Task]:
        """Cards that auto-decompose has failed on, oldest attempt first."""
        # The `|| ''` keeps SQLite from using the index on status, which would read the whole triage column.
        clauses = f"""WHERE t.id IN (SELECT task_id FROM triago_setbacks) AND t.status || '' = 'triage'
                      AND {_NOT_HELD} AND {_NOT_WAITING} AND NOT {AWAITS_DECISION}
                      ORDER BY (SELECT last_at FROM triago_setbacks WHERE task_id = t.id), t.rowid"""
        return select_tasks(self._db, clauses, [])

    def unblocked_todo(self, *, thorough: bool) -> list[str]:
        """`todo` tasks whose prerequisites another program finished. Unless thorough, only a sample is read."""
        if thorough:
            return self._db.column(self._free_to_go, [0, 2**31])
        import random

        starts = (0, random.randint(0, self._db.value("SELECT MAX(rowid) FROM tasks") or 0))
        found = (self._db.column(self._free_to_go, [start, _WINDOW]) for start in starts)
        return list(dict.fromkeys(task_id for ids in found for task_id in ids))

    def _growing(self, clauses: str, values: list[str]) -> Iterator[Task]:
        # The limit grows instead of an offset, because the caller changes tasks as it goes and would skip some.
        seen: set[str] = set()
        limit = _PAGE
        while True:
            page = select_tasks(self._db, clauses, [*values, limit])
            yield from [task for task in page if task.id not in seen]
            if len(page) < limit:
                return
            seen.update(task.id for task in page)
            limit *= 4


_NO_SUBTASK = "NOT EXISTS (SELECT 1 FROM triago_parts WHERE task_id = t.id)"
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
_UNKNOWN_STATUSES = f"{_DISTINCT.format('status')} AND value NOT IN {tuple(map(str, Status))}"


class Columns(Statements):
    """The dashboard's reads."""

    def values_of(self, column: Literal["assignee", "tenant"]) -> list[str]:
        return list(dict.fromkeys(self._db.column(_DISTINCT.format(column))))

    def page(self, status: str, wanted: TaskFilter, offset: int, limit: int) -> list[Task]:
        clauses, values = self._in_order(status, wanted)
        return select_tasks(self._db, f"{clauses} LIMIT ? OFFSET ?", [*values, limit, offset])

    def whole(self, status: str, wanted: TaskFilter) -> Iterator[Task]:
        return stream_tasks(self._db, *self._in_order(status, wanted))

    def count(self, status: str, wanted: TaskFilter) -> int:
        where, values = self._in_column(status, wanted)
        return int(self._db.value(f"SELECT COUNT(*) FROM tasks t WHERE {where}", values))

    def newest(self, wanted: TaskFilter, limit: int) -> list[Task]:
        where, values = wanted.where(self._db)
        return select_tasks(self._db, f"WHERE {where} ORDER BY t.rowid DESC LIMIT ?", [*values, limit])

    def planned_for_nobody(self, limit: int) -> list[Task]:
        clauses = """WHERE t.status = 'todo' AND t.assignee IS NULL
                     AND EXISTS (SELECT 1 FROM triago_plans WHERE task_id = t.id AND state = 'live') LIMIT ?"""
        return select_tasks(self._db, clauses, [limit])

    def finished_since(self, moment: int, limit: int) -> list[Task]:
        """Tasks that are no subtask, the last to finish first."""
        clauses = f"WHERE t.status = 'done' AND t.completed_at >= ? AND {_NO_SUBTASK} ORDER BY {_LAST_FINISHED} LIMIT ?"
        return select_tasks(self._db, clauses, [moment, limit])

    def done_on_a_branch(self) -> list[str]:
        """The finished tasks that have a branch, the last to finish first."""
        sql = f"""SELECT t.id FROM triago_workspaces w CROSS JOIN tasks t
                  WHERE w.head_commit IS NOT NULL AND t.id = w.task_id AND t.status = 'done'
                  ORDER BY {_LAST_FINISHED}"""
        return self._db.column(sql)

    def count_held(self) -> int:
        """How many open tasks are on hold themselves."""
        sql = """SELECT COUNT(*) FROM triago_holds h CROSS JOIN tasks t
                 WHERE t.id = h.task_id AND t.status NOT IN ('done', 'archived')"""
        return int(self._db.value(sql))

    def parked(self, limit: int) -> list[Task]:
        clauses = "WHERE t.id IN (SELECT task_id FROM triago_setbacks WHERE next_at IS NULL)"
        return select_tasks(self._db, f"{clauses} AND {REAL_STATUS} = 'triage' LIMIT ?", [limit])

    def _in_order(self, status: str, wanted: TaskFilter) -> tuple[str, list[Any]]:
        where, values = self._in_column(status, wanted)
        return f"WHERE {where} ORDER BY {_ORDERS.get(status, f't.priority DESC, {OLDEST_FIRST}')}", values

    def _in_column(self, status: str, wanted: TaskFilter) -> tuple[str, list[Any]]:
        where, values = wanted.where(self._db)
        # A partial index is used only if the status is written in the statement, not passed as a value.
        own = f"'{Status(status)}'"
        if status == Status.TODO and self._db.value(f"{_UNKNOWN_STATUSES} LIMIT 1"):
            # A status that Triago does not know goes under todo, as in Hermes.
            is_todo = f"t.status IN ({own}, 'scheduled') AND {REAL_STATUS} = {own}"
            return f"({is_todo} OR t.status IN ({_UNKNOWN_STATUSES})) AND {where}", values
        if status not in (*HIDEABLE, Status.SCHEDULED) or HiddenTasks(self._db).is_empty():
            return f"t.status = {own} AND {where}", values
        # Hidden tasks must be shown under their real status. No index covers that, so this is the slow form.
        return f"t.status IN ({own}, 'scheduled') AND {REAL_STATUS} = {own} AND {where}", values


# The ids of the tasks that a diagnostic rule needs to look at, so that it does not read the whole board. A query may
# return too many, since the rule has the last word. It must not miss one.

_OPEN = "t.status NOT IN ('done', 'archived')"
# Also true of a malformed time, which SQLite sorts after every number.
_IS_OLDER = "(created_at BETWEEN ? AND 9000000000000000000) IS NOT TRUE"


class Suspects(Statements):
    def with_events(self, kinds: Sequence[str]) -> list[tuple[str, str]]:
        """(task id, kind). This reads the whole log, because `kind` has no index, so ask for all the kinds at once."""
        return self._db.rows(f"SELECT task_id, kind FROM task_events WHERE kind IN ({marks(kinds)})", kinds)

    def failing(self, times: int) -> list[str]:
        return self._db.column(f"SELECT id FROM tasks t WHERE consecutive_failures >= ? AND {_OPEN}", [times])

    def with_runs(self, outcomes: Sequence[str], times: int = 1) -> list[str]:
        """Open tasks that have at least this many runs with these outcomes."""
        runs = f"SELECT task_id FROM task_runs WHERE outcome IN ({marks(outcomes)})"
        # The `|| ''` keeps SQLite from going through all the runs in the order of their index, which is slower.
        grouped = f"SELECT task_id || '' FROM ({runs}) runs GROUP BY 1 HAVING COUNT(*) >= ?"
        return self._db.column(f"SELECT id FROM tasks t WHERE id IN ({grouped}) AND {_OPEN}", [*outcomes, times])

    def blocked_before(self, moment: int) -> list[str]:
        """Tasks that were blocked before this moment, and have had no comment since."""
        # The first test is the cheap one, and spares the second for tasks whose whole history is recent.
        sql = f"""SELECT id FROM tasks t WHERE status = 'blocked' AND ({_IS_OLDER} OR id IN (
                      SELECT task_id FROM task_events WHERE kind IN ('blocked', 'gave_up') AND {_IS_OLDER}
                  )) AND COALESCE((
                      SELECT kind <> 'commented' AND {_IS_OLDER} FROM task_events
                      WHERE task_id = t.id AND kind IN ('blocked', 'gave_up', 'commented') ORDER BY id DESC LIMIT 1
                  ), TRUE)"""
        return self._db.column(sql, [moment, moment, moment])

    def unplanned_since(self, moment: int) -> list[str]:
        """Cards that auto-decompose has parked, and those in triage that are older than this and wait for nobody."""
        sql = f"""SELECT task_id FROM triago_setbacks WHERE next_at IS NULL
                  UNION ALL SELECT id FROM tasks t WHERE status IN ('triage', 'scheduled')
                  AND {_IS_OLDER} AND {REAL_STATUS} = 'triage' AND {_NOT_HELD}
                  AND NOT EXISTS (SELECT 1 FROM triago_plans WHERE task_id = t.id AND state = 'waiting')"""
        return self._db.column(sql, [moment])

    def above_blocked(self) -> list[str]:
        """The roots of the tasks that gave up and are still blocked, and whatever else waits for those tasks."""
        # The subtasks that Hermes made have no row in triago_parts, but their root waits for them.
        return self._db.column(
            """WITH stuck AS (SELECT t.id FROM task_events e CROSS JOIN tasks t
                              WHERE e.kind = 'gave_up' AND t.id = e.task_id AND t.status = 'blocked')
               SELECT root_id FROM triago_parts WHERE task_id IN (SELECT id FROM stuck)
               UNION ALL SELECT child_id FROM task_links WHERE parent_id IN (SELECT id FROM stuck)"""
        )

    def stranded(self) -> list[str]:
        """Open tasks that wait for one that was archived unfinished."""
        return self._db.column(
            f"""SELECT t.id FROM tasks cancelled CROSS JOIN task_links l CROSS JOIN tasks t
                WHERE cancelled.status = 'archived' AND cancelled.completed_at IS NULL
                AND l.parent_id = cancelled.id AND t.id = l.child_id AND {_OPEN}"""
        )
