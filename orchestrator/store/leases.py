"""Statements on leases: who is asking a model about a card."""

from dataclasses import asdict

from orchestrator.domain import Lease
from orchestrator.store.database import Database


class Leases:
    def __init__(self, db: Database) -> None:
        self._db = db

    def find(self, task_id: str) -> Lease | None:
        sql = "SELECT token, host, pid, fingerprint, expires_at FROM triago_leases WHERE task_id = ?"
        return next((Lease(*row) for row in self._db.rows(sql, [task_id])), None)

    def put(self, task_id: str, lease: Lease) -> None:
        self._db.touched.add(task_id)
        self._db.upsert("triago_leases", "task_id", task_id=task_id, **asdict(lease))

    def renew(self, task_id: str, token: str, expires_at: int) -> bool:
        sql = "UPDATE triago_leases SET expires_at = ? WHERE task_id = ? AND token = ? RETURNING 1"
        return bool(self._db.write(sql, [expires_at, task_id, token]))

    def release(self, task_id: str, token: str) -> None:
        self._db.touched.add(task_id)
        self._db.write("DELETE FROM triago_leases WHERE task_id = ? AND token = ?", [task_id, token])
