"""Statements on the command that must pass before a task is done."""

from orchestrator.store.database import Database


class Checks:
    def __init__(self, db: Database) -> None:
        self._db = db

    def of(self, task_id: str) -> str | None:
        command: str | None = self._db.value("SELECT command FROM triago_checks WHERE task_id = ?", [task_id])
        return command

    def put(self, task_id: str, command: str) -> None:
        """An empty command removes the check."""
        self._db.write("DELETE FROM triago_checks WHERE task_id = ?", [task_id])
        if command.strip():
            self._db.insert("triago_checks", task_id=task_id, command=command)
