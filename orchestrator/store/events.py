"""Statements on the event log."""

from typing import Any

from orchestrator.domain import Event
from orchestrator.store.codec import from_column, to_column
from orchestrator.store.database import Database


class Events:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, task_id: str, kind: str, payload: dict[str, Any] | None = None, run_id: int | None = None) -> None:
        self._db.insert(
            "task_events",
            task_id=task_id,
            run_id=run_id,
            kind=kind,
            payload=to_column(payload),
            created_at=self._db.now(),
        )

    def of(self, task_id: str) -> list[Event]:
        sql = "SELECT id, kind, payload, created_at, run_id FROM task_events WHERE task_id = ? ORDER BY id"
        return [
            Event(event_id, task_id, kind, from_column(payload), created_at, run_id)
            for event_id, kind, payload, created_at, run_id in self._db.rows(sql, [task_id])
        ]
