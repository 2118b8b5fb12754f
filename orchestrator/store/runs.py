"""Statements on runs: one row for each attempt at a task."""

from dataclasses import fields
from typing import Any

from orchestrator.domain import Run, Task
from orchestrator.store.codec import from_column, to_column
from orchestrator.store.database import Database

_FIELDS = [field.name for field in fields(Run)]


class Runs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def of(self, task_id: str) -> list[Run]:
        return self._select("WHERE task_id = ? ORDER BY id", task_id)

    def tasks_with_any(self) -> list[str]:
        return [
            task_id for (task_id,) in self._db.rows("SELECT id FROM tasks WHERE id IN (SELECT task_id FROM task_runs)")
        ]

    def latest_summary(self, task_id: str) -> str | None:
        sql = "SELECT summary FROM task_runs WHERE task_id = ? AND summary <> '' ORDER BY id DESC LIMIT 1"
        summary: str | None = self._db.value(sql, [task_id])
        return summary

    def find(self, run_id: int | None) -> Run | None:
        return next(iter(self._select("WHERE id = ?", run_id)), None)

    def recent_successes(self, task: Task, count: int) -> list[tuple[str, str]]:
        """(title, summary) of what the task's assignee completed last for its tenant, among the newest runs."""
        return self._db.rows(
            """SELECT title, summary FROM (SELECT * FROM task_runs ORDER BY id DESC LIMIT 500) r
               JOIN tasks t ON t.id = r.task_id
               WHERE profile = ? AND t.tenant IS NOT DISTINCT FROM ? AND t.id <> ?
               AND outcome = 'completed' AND summary IS NOT NULL ORDER BY r.id DESC LIMIT ?""",
            [task.assignee, task.tenant, task.id, count],
        )

    def open(self, task: Task, lock: str | None = None, expires: int | None = None) -> int:
        return self._db.insert_numbered(
            "task_runs",
            task_id=task.id,
            profile=task.assignee,
            status="running",
            claim_lock=lock,
            claim_expires=expires,
            max_runtime_seconds=task.max_runtime_seconds,
            started_at=self._db.now(),
        )

    def update(self, run_id: int | None, **changes: Any) -> None:
        if "metadata" in changes:
            changes["metadata"] = to_column(changes["metadata"])
        self._db.update("task_runs", run_id, **changes)

    def close(self, run_id: int | None, outcome: str, **report: Any) -> None:
        """`report` is any of summary, metadata and error."""
        status = "done" if outcome in ("completed", "delegated") else outcome
        self.update(
            run_id,
            status=status,
            outcome=outcome,
            ended_at=self._db.now(),
            claim_lock=None,
            claim_expires=None,
            **report,
        )

    def _select(self, clauses: str, value: object) -> list[Run]:
        rows = self._db.rows(f"SELECT {', '.join(_FIELDS)} FROM task_runs {clauses}", [value])
        records = (dict(zip(_FIELDS, row, strict=True)) for row in rows)
        return [Run(**record | {"metadata": from_column(record["metadata"])}) for record in records]
