"""Statements on the event log."""

from typing import Any

from orchestrator.domain import Event
from orchestrator.store.codec import from_column, to_column
from orchestrator.store.database import Database

BATCH = 1000


class Events:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, task_id: str, kind: str, payload: dict[str, Any] | None = None, run_id: int | None = None) -> None:
        self._db.touched.add(task_id)
        self._db.insert(
            "task_events",
            task_id=task_id,
            run_id=run_id,
            kind=kind,
            payload=to_column(payload),
            created_at=self._db.now(),
        )

    def of(self, task_id: str) -> list[Event]:
        return self._select("WHERE task_id = ? ORDER BY id", [task_id])

    def latest(self, task_id: str, *kinds: str) -> Event | None:
        """The task's last event, or its last of the given kinds."""
        among = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        return next(iter(self._select(f"WHERE task_id = ? {among} ORDER BY id DESC LIMIT 1", [task_id, *kinds])), None)

    def after(self, event_id: int) -> list[Event]:
        return self._select("WHERE id > ? ORDER BY id LIMIT ?", [event_id, BATCH])

    def recent(self, among: int, *kinds: str) -> list[Event]:
        """Those of these kinds among the newest, since no index finds a kind."""
        clauses = f"WHERE id > ? AND kind IN ({', '.join('?' * len(kinds))}) ORDER BY id DESC"
        return self._select(clauses, [self.last_id() - among, *kinds])

    def last_id(self) -> int:
        return int(self._db.value("SELECT MAX(id) FROM task_events") or 0)

    def tasks_with(self, *kinds: str) -> list[str]:
        sql = f"SELECT DISTINCT task_id FROM task_events WHERE kind IN ({', '.join('?' * len(kinds))})"
        return [task_id for (task_id,) in self._db.rows(sql, kinds)]

    def forget_before(self, moment: int) -> int:
        """Delete closed tasks' old events, except those from which a graph of Hermes's is read."""
        sql = """DELETE FROM task_events WHERE created_at < ? AND kind NOT IN ('created', 'decomposed')
                 AND task_id IN (SELECT id FROM tasks WHERE status IN ('done', 'archived')) RETURNING 1"""
        return len(self._db.write(sql, [moment]))

    def _select(self, clauses: str, values: list[Any]) -> list[Event]:
        rows = self._db.rows(
            f"SELECT id, task_id, kind, payload, created_at, run_id FROM task_events {clauses}", values
        )
        return [Event(row[0], row[1], row[2], from_column(row[3]), *row[4:]) for row in rows]
