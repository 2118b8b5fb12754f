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
        rows = self._db.rows(f"SELECT {', '.join(_FIELDS)} FROM task_runs WHERE task_id = ? ORDER BY id", [task_id])
        records = (dict(zip(_FIELDS, row, strict=True)) for row in rows)
        return [Run(**record | {"metadata": from_column(record["metadata"])}) for record in records]

    def open(self, task: Task) -> int:
        return self._db.insert_numbered(
            "task_runs", task_id=task.id, profile=task.assignee, status="running", started_at=self._db.now()
        )

    def close(
        self, run_id: int, outcome: str, summary: str | None = None, metadata: dict[str, Any] | None = None
    ) -> None:
        self._db.write(
            """UPDATE task_runs SET status = ?, outcome = ?, summary = ?, metadata = ?, ended_at = ?,
               claim_lock = NULL, claim_expires = NULL WHERE id = ? AND ended_at IS NULL""",
            [
                "done" if outcome == "completed" else outcome,
                outcome,
                summary,
                to_column(metadata),
                self._db.now(),
                run_id,
            ],
        )
