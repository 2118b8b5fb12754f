"""Statements on the folders that Triago made for tasks, and the repositories that they belong to."""

from dataclasses import asdict

from orchestrator.domain import Workspace
from orchestrator.store.database import Database

_SELECT = "SELECT task_id, path, repository, branch, host FROM triago_workspaces"


class Workspaces:
    def __init__(self, db: Database) -> None:
        self._db = db

    def of(self, task_id: str) -> Workspace:
        rows = self._db.rows(f"{_SELECT} WHERE task_id = ?", [task_id])
        return Workspace(*rows[0]) if rows else Workspace(task_id)

    def made(self) -> list[Workspace]:
        return [Workspace(*row) for row in self._db.rows(f"{_SELECT} WHERE path IS NOT NULL")]

    def put(self, workspace: Workspace) -> None:
        self._db.upsert("triago_workspaces", "task_id", **asdict(workspace))
