"""Statements on the folders that Triago made for tasks, and the repositories that they belong to."""

from dataclasses import asdict, fields

from orchestrator.domain import Workspace
from orchestrator.store.database import Database

_SELECT = f"SELECT {', '.join(field.name for field in fields(Workspace))} FROM triago_workspaces"


class Workspaces:
    def __init__(self, db: Database) -> None:
        self._db = db

    def of(self, task_id: str) -> Workspace:
        rows = self._db.rows(f"{_SELECT} WHERE task_id = ?", [task_id])
        return Workspace(*rows[0]) if rows else Workspace(task_id)

    def made(self) -> list[Workspace]:
        return [Workspace(*row) for row in self._db.rows(f"{_SELECT} WHERE path IS NOT NULL")]

    def at(self, path: str) -> list[str]:
        """The ids of the tasks whose own folder this is."""
        return [task_id for (task_id,) in self._db.rows("SELECT task_id FROM triago_workspaces WHERE path = ?", [path])]

    def on_same_branch(self, workspace: Workspace) -> list[Workspace]:
        sql = f"{_SELECT} WHERE branch = ? AND repository = ? AND task_id <> ?"
        return [
            Workspace(*row) for row in self._db.rows(sql, [workspace.branch, workspace.repository, workspace.task_id])
        ]

    def update(self, task_id: str, **changes: str | None) -> None:
        self._db.upsert("triago_workspaces", "task_id", task_id=task_id, **changes)

    def put(self, workspace: Workspace) -> None:
        self._db.upsert("triago_workspaces", "task_id", **asdict(workspace))
