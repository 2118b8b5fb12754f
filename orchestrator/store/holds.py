"""Statements on holds, which keep a card from automation."""

from orchestrator.store.database import Database


class Holds:
    def __init__(self, db: Database) -> None:
        self._db = db

    def has(self, task_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM triago_holds WHERE task_id = ?", [task_id]))

    def add(self, task_id: str) -> bool:
        return bool(self._db.write("INSERT INTO triago_holds VALUES (?) ON CONFLICT DO NOTHING RETURNING 1", [task_id]))

    def remove(self, task_id: str) -> bool:
        return bool(self._db.write("DELETE FROM triago_holds WHERE task_id = ? RETURNING 1", [task_id]))
