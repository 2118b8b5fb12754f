"""The ids of the tasks that a diagnostic rule needs to look at, so that it does not read the whole board.

A query may return too many, since the rule has the last word. It must not miss one.
"""

from collections.abc import Sequence
from typing import Any

from orchestrator.store.database import Database, marks
from orchestrator.store.holds import REAL_STATUS

_OPEN = "t.status NOT IN ('done', 'archived')"
# Also true of a malformed time, which SQLite sorts after every number.
_IS_OLDER = "(created_at BETWEEN ? AND 9000000000000000000) IS NOT TRUE"


class Suspects:
    def __init__(self, db: Database) -> None:
        self._db = db

    def with_events(self, kinds: Sequence[str]) -> list[tuple[str, str]]:
        """(task id, kind). This reads the whole log, because `kind` has no index, so ask for all the kinds at once."""
        return self._db.rows(f"SELECT task_id, kind FROM task_events WHERE kind IN ({marks(kinds)})", kinds)

    def failing(self, times: int) -> list[str]:
        return self._ids(f"SELECT id FROM tasks t WHERE consecutive_failures >= ? AND {_OPEN}", times)

    def with_runs(self, outcomes: Sequence[str], times: int = 1) -> list[str]:
        """Open tasks that have at least this many runs with these outcomes."""
        runs = f"SELECT task_id FROM task_runs WHERE outcome IN ({marks(outcomes)})"
        # The `|| ''` keeps SQLite from going through all the runs in the order of their index, which is slower.
        grouped = f"SELECT task_id || '' FROM ({runs}) runs GROUP BY 1 HAVING COUNT(*) >= ?"
        return self._ids(f"SELECT id FROM tasks t WHERE id IN ({grouped}) AND {_OPEN}", *outcomes, times)

    def blocked_before(self, moment: int) -> list[str]:
        """Tasks that were blocked before this moment, and have had no comment since."""
        # The first test is the cheap one, and spares the second for tasks whose whole history is recent.
        sql = f"""SELECT id FROM tasks t WHERE status = 'blocked' AND ({_IS_OLDER} OR id IN (
                      SELECT task_id FROM task_events WHERE kind IN ('blocked', 'gave_up') AND {_IS_OLDER}
                  )) AND COALESCE((
                      SELECT kind <> 'commented' AND {_IS_OLDER} FROM task_events
                      WHERE task_id = t.id AND kind IN ('blocked', 'gave_up', 'commented') ORDER BY id DESC LIMIT 1
                  ), TRUE)"""
        return self._ids(sql, moment, moment, moment)

    def unplanned_since(self, moment: int) -> list[str]:
        """Cards that auto-decompose has parked, and those in triage that are older than this and wait for nobody."""
        sql = f"""SELECT task_id FROM triago_setbacks WHERE next_at IS NULL
                  UNION ALL SELECT id FROM tasks t WHERE status IN ('triage', 'scheduled')
                  AND {_IS_OLDER} AND {REAL_STATUS} = 'triage'
                  AND NOT EXISTS (SELECT 1 FROM triago_holds WHERE task_id = t.id)
                  AND NOT EXISTS (SELECT 1 FROM triago_plans WHERE task_id = t.id AND state = 'waiting')"""
        return self._ids(sql, moment)

    def above_blocked(self) -> list[str]:
        """The roots of the tasks that gave up and are still blocked, and whatever else waits for those tasks."""
        # The subtasks that Hermes made have no row in triago_parts, but their root waits for them.
        return self._ids(
            """WITH stuck AS (SELECT t.id FROM task_events e CROSS JOIN tasks t
                              WHERE e.kind = 'gave_up' AND t.id = e.task_id AND t.status = 'blocked')
               SELECT root_id FROM triago_parts WHERE task_id IN (SELECT id FROM stuck)
               UNION ALL SELECT child_id FROM task_links WHERE parent_id IN (SELECT id FROM stuck)"""
        )

    def stranded(self) -> list[str]:
        """Open tasks that wait for one that was archived unfinished."""
        return self._ids(
            f"""SELECT t.id FROM tasks cancelled CROSS JOIN task_links l CROSS JOIN tasks t
                WHERE cancelled.status = 'archived' AND cancelled.completed_at IS NULL
                AND l.parent_id = cancelled.id AND t.id = l.child_id AND {_OPEN}"""
        )

    def _ids(self, sql: str, *values: Any) -> list[str]:
        return [task_id for (task_id,) in self._db.rows(sql, values)]
