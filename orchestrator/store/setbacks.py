"""Statements on cards that auto-decompose failed on."""

from dataclasses import asdict

from orchestrator.domain import Setback
from orchestrator.store.database import Database


class Setbacks:
    def __init__(self, db: Database) -> None:
        self._db = db

    def find(self, task_id: str) -> Setback | None:
        sql = "SELECT task_id, basis, failures, last_at, next_at, reason FROM triago_setbacks WHERE task_id = ?"
        return next((Setback(*row) for row in self._db.rows(sql, [task_id])), None)

    def put(self, setback: Setback) -> None:
        self._db.upsert("triago_setbacks", "task_id", **asdict(setback))

    def clear(self, task_id: str) -> bool:
        return bool(self._db.write("DELETE FROM triago_setbacks WHERE task_id = ? RETURNING 1", [task_id]))
