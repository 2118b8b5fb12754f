"""The ids that an export's rows get on this board, wherever they appear."""

import hashlib
import json
from typing import Any

from orchestrator.store.codec import from_column, to_column
from orchestrator.store.store import Store
from orchestrator.store.tables import TABLES, Row

# The table whose rows a column, or a key in one of the JSON columns, refers to.
REFERENCES = {
    "run_id": "task_runs",
    "current_run_id": "task_runs",
    "event_id": "task_events",
    "last_event_id": "task_events",
    "comment_id": "task_comments",
    "plan_id": "triago_plans",
    "call_id": "triago_calls",
    "revision_id": "triago_revisions",
}
JSON_COLUMNS = ("payload", "replaced")
_TASK_COLUMNS = ("task_id", "root_id", "parent_id", "child_id")


class Renumbering:
    """A task keeps its id unless another task has it. Numbered rows move above the board's own, in their order."""

    def __init__(self, store: Store, tasks: list[Row]) -> None:
        self._offsets = {table: store.imports.tables.last_id(table) for table in TABLES}
        self.renamed: dict[str, str] = {}
        self.present: set[str] = set()
        self.new: set[str] = set()
        taken = {row["id"] for row in tasks}
        for row in tasks:
            task_id, made = row["id"], (row["created_at"], row.get("created_by"))
            while (other := store.tasks.find(task_id)) and (other.created_at, other.created_by) != made:
                task_id = self.renamed[row["id"]] = _next_id(task_id, made, taken)
            taken.add(task_id)
            (self.present if other else self.new).add(task_id)

    def apply(self, table: str, row: Row) -> None:
        if table == "tasks":
            row["id"] = self.renamed.get(row["id"], row["id"])
        elif isinstance(row.get("id"), int):
            row["id"] += self._offsets[table]
        for name in row.keys() & {*REFERENCES, *_TASK_COLUMNS}:
            row[name] = self._moved(name, row[name])
        for name in JSON_COLUMNS:
            if isinstance(text := row.get(name), str) and (self.renamed or '_id"' in text):
                value = from_column(text)
                if (moved := self._moved(name, value)) != value:
                    row[name] = to_column(moved)

    def _moved(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._moved(key, inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._moved(name, inner) for inner in value]
        if isinstance(value, str):
            return self.renamed.get(value, value)
        return value + self._offsets[REFERENCES[name]] if name in REFERENCES and isinstance(value, int) else value


def _next_id(task_id: str, made: object, taken: set[str]) -> str:
    """Always the same one, so that a second import finds the task under it."""
    while True:
        task_id = f"t_{hashlib.sha256(json.dumps([task_id, made], default=str).encode()).hexdigest()[:8]}"
        if task_id not in taken:
            return task_id
