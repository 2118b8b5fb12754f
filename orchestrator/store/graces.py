"""Statements on graces: short spells in which automation leaves a card to the person who is writing it."""

from orchestrator.store.database import Database


class Graces:
    def __init__(self, db: Database) -> None:
        self._db = db

    def end_of(self, task_id: str) -> int | None:
        """None if the card has none running."""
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
