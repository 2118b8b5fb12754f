"""What keeps automation away from a task: holds, takeovers, edit windows, retry delays, and hiding from Hermes."""

from collections.abc import Sequence
from dataclasses import asdict

from orchestrator.domain.plan import RetryState
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Status, Task
from orchestrator.store.database import Statements, marks
from orchestrator.store.plans import WOULD_CLOSE


@frozen
class Hold:
    task_id: str
    cause: str
    reason: str
    since: int | None
    # The card whose budget is spent, if that is why the task is held.
    budget_of: str | None


class Holds(Statements):
    """Cards that automation must leave alone until a person releases them."""

    def has(self, task_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM triago_holds WHERE task_id = ?", [task_id]))

    def all(self) -> set[str]:
        return set(self._db.column("SELECT task_id FROM triago_holds"))

    def find(self, task_id: str) -> Hold | None:
        sql = "SELECT cause, reason, since, budget_of FROM triago_holds WHERE task_id = ?"
        rows = self._db.rows(sql, [task_id])
        return next((Hold(task_id, cause or "", reason or "", *rest) for cause, reason, *rest in rows), None)

    def cause_of(self, task_id: str) -> str:
        """Empty for a plain hold, and for a task that is not held."""
        return str(self._db.value("SELECT cause FROM triago_holds WHERE task_id = ?", [task_id]) or "")

    def with_cause(self, *causes: str) -> list[str]:
        """The open tasks that are held for one of these causes, newest first."""
        sql = f"""SELECT t.id FROM triago_holds h CROSS JOIN tasks t
                  WHERE h.cause IS NOT NULL AND h.cause IN ({marks(causes)}) AND t.id = h.task_id
                  AND t.status NOT IN ('done', 'archived') ORDER BY t.rowid DESC"""
        return self._db.column(sql, [*map(str, causes)])

    def put(self, task_id: str, cause: str = "", **facts: str | int | None) -> None:
        """`facts` are further fields of Hold. An existing hold keeps those that are not given."""
        self._db.upsert("triago_holds", "task_id", task_id=task_id, cause=str(cause) or None, **facts)

    def remove(self, task_id: str) -> bool:
        return bool(self._db.write("DELETE FROM triago_holds WHERE task_id = ? RETURNING 1", [task_id]))


@frozen
class Takeover:
    task_id: str
    since: int
    # Whether an agent opened it for a person. Only then may an agent hand it back.
    by_agent: bool
    # None until the folder is ready.
    folder: str | None = None
    # The folder's files as they were then. See workspaces/edits.py.
    snapshot: str | None = None


class Takeovers(Statements):
    """The tasks that a person has open. Nothing expires here."""

    def find(self, task_id: str) -> Takeover | None:
        sql = "SELECT since, by_agent, folder, snapshot FROM triago_takeovers WHERE task_id = ?"
        rows = self._db.rows(sql, [task_id])
        return next((Takeover(task_id, since, bool(by_agent), *rest) for since, by_agent, *rest in rows), None)

    def all(self) -> dict[str, Takeover]:
        """By task, without their snapshots."""
        rows = self._db.rows("SELECT task_id, since, by_agent, folder FROM triago_takeovers ORDER BY since, task_id")
        return {task_id: Takeover(task_id, since, bool(by_agent), folder) for task_id, since, by_agent, folder in rows}

    def put(self, takeover: Takeover) -> None:
        self._db.upsert("triago_takeovers", "task_id", **asdict(takeover) | {"by_agent": int(takeover.by_agent)})

    def remove(self, task_id: str) -> bool:
        return bool(self._db.write("DELETE FROM triago_takeovers WHERE task_id = ? RETURNING 1", [task_id]))


class EditWindows(Statements):
    """Short periods in which automation leaves a card alone, because a person is still writing it."""

    def end_of(self, task_id: str) -> int | None:
        """When the card's window closes. None if it has no open window."""
        sql = "SELECT ends_at FROM triago_graces WHERE task_id = ? AND ends_at > ?"
        ends_at: int | None = self._db.value(sql, [task_id, self._db.now()])
        return ends_at

    def next_end(self) -> int | None:
        ends_at: int | None = self._db.value(
            "SELECT MIN(ends_at) FROM triago_graces WHERE ends_at > ?", [self._db.now()]
        )
        return ends_at

    def put(self, task_id: str, ends_at: int) -> None:
        self._db.touched.add(task_id)
        self._db.write("DELETE FROM triago_graces WHERE ends_at <= ?", [self._db.now()])
        self._db.upsert("triago_graces", "task_id", task_id=task_id, ends_at=ends_at)


class RetryStates(Statements):
    """For each card that auto-decompose has failed on: how often it failed, and when it tries again."""

    def find(self, task_id: str) -> RetryState | None:
        return self._db.record(RetryState, "triago_setbacks WHERE task_id = ?", task_id)

    def put(self, retry_state: RetryState) -> None:
        self._db.upsert("triago_setbacks", "task_id", **asdict(retry_state))

    def clear(self, task_id: str) -> bool:
        return bool(self._db.write("DELETE FROM triago_setbacks WHERE task_id = ? RETURNING 1", [task_id]))


HIDEABLE = (Status.TRIAGE, Status.TODO, Status.READY)
# The kept status counts only while the task is `scheduled`, because a person may have moved the task in Hermes.
REAL_STATUS = """CASE t.status WHEN 'scheduled'
    THEN COALESCE((SELECT status FROM triago_shelf WHERE task_id = t.id), t.status) ELSE t.status END"""


class HiddenTasks(Statements):
    """Tasks that are kept out of Hermes's reach.

    Hermes knows nothing of holds or proposals, but it leaves a `scheduled` task alone. So a hidden task is stored as
    `scheduled`, and its real status is kept in `triago_shelf`. Triago reads it through REAL_STATUS.
    """

    def has(self, task_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM triago_shelf WHERE task_id = ?", [task_id]))

    def is_empty(self) -> bool:
        return not self._db.value("SELECT 1 FROM triago_shelf LIMIT 1")

    def hide(self, task: Task, ends_at: int | None) -> None:
        """`ends_at` is when to look at the task again. With None it stays hidden until it changes."""
        self._db.upsert("triago_shelf", "task_id", task_id=task.id, status=task.status, ends_at=ends_at)
        self._db.update("tasks", task.id, status=Status.SCHEDULED)

    def reveal(self, task_id: str) -> None:
        for (status,) in self._db.write("DELETE FROM triago_shelf WHERE task_id = ? RETURNING status", [task_id]):
            self._db.write("UPDATE tasks SET status = ? WHERE id = ? AND status = 'scheduled'", [status, task_id])

    def next_end(self) -> int | None:
        ends_at: int | None = self._db.value("SELECT MIN(ends_at) FROM triago_shelf")
        return ends_at

    def expired(self) -> list[str]:
        return self._db.column("SELECT task_id FROM triago_shelf WHERE ends_at <= ?", [self._db.now()])

    def candidates(self) -> list[str]:
        """The hidden tasks, and those that may need hiding together with their subtasks."""
        sql = f"""SELECT task_id FROM triago_shelf UNION SELECT task_id FROM triago_holds
                 UNION SELECT task_id FROM triago_plans WHERE state = 'waiting'
                 UNION SELECT task_id FROM triago_plans WHERE state = 'partial'
                 UNION SELECT task_id FROM triago_assessments WHERE {WOULD_CLOSE}
                 UNION SELECT task_id FROM triago_setbacks WHERE next_at IS NULL"""
        return self._db.column(sql)

    def any_in_sight(self, statuses: Sequence[str]) -> bool:
        sql = f"SELECT 1 FROM tasks WHERE status IN ({marks(statuses)}) LIMIT 1"
        return bool(self._db.value(sql, statuses))

    def in_sight(self, statuses: Sequence[str]) -> list[str]:
        """The tasks that Hermes sees with one of these statuses."""
        sql = f"SELECT id FROM tasks WHERE status IN ({marks(statuses)})"
        return self._db.column(sql, statuses)
