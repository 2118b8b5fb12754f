"""Statements on where imported cards came from, and the few that only an import needs."""

from orchestrator.store.database import Database
from orchestrator.store.tables import Tables


class Imports:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.tables = Tables(db)

    def has(self, task_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM triago_imports WHERE task_id = ?", [task_id]))

    def add(self, task_id: str, origin: str) -> None:
        """A task keeps its first origin."""
        self._db.write("INSERT INTO triago_imports VALUES (?, ?) ON CONFLICT DO NOTHING", [task_id, origin])

    def task_from(self, origin: str) -> str | None:
        sql = "SELECT task_id FROM triago_imports i JOIN tasks t ON t.id = i.task_id WHERE origin = ? LIMIT 1"
        task_id: str | None = self._db.value(sql, [origin])
        return task_id

    def links(self) -> list[tuple[str, str]]:
        """Every (prerequisite, waiter) on the board."""
        return self._db.rows("SELECT parent_id, child_id FROM task_links")

    def link(self, prerequisite_id: str, waiter_id: str) -> None:
        """Links.add without its walk of the graph, for a caller that has ruled out cycles in this transaction."""
        sql = "INSERT INTO task_links (parent_id, child_id) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._db.write(sql, [prerequisite_id, waiter_id])
