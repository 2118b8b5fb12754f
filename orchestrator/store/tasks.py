"""Statements on tasks, with their tags and subscriptions."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from orchestrator.domain import Status, Task
from orchestrator.errors import UnknownTask
from orchestrator.store.codec import from_column, to_column
from orchestrator.store.database import Database
from orchestrator.transitions import Move, destination

_FIELDS = [field.name for field in fields(Task)]
_SKILLS = _FIELDS.index("skills")
_NULL_MEANS = {"priority": "0", "workspace_kind": "'scratch'"}
_SELECTED = ", ".join(
    f"COALESCE(t.{name}, {_NULL_MEANS[name]})" if name in _NULL_MEANS else f"t.{name}" for name in _FIELDS
)
# Tasks made in the same second keep the order in which they were made.
OLDEST_FIRST = "t.created_at, t.rowid"


@dataclass(frozen=True)
class TaskFilter:
    status: str | None = None
    assignee: str | None = None
    tenant: str | None = None
    tags: Sequence[str] = ()
    include_archived: bool = False


def select_tasks(db: Database, clauses: str, values: Sequence[Any]) -> list[Task]:
    """`clauses` follow `FROM tasks t`."""
    return [_task(row) for row in db.rows(f"SELECT {_SELECTED} FROM tasks t {clauses}", values)]


def _task(row: tuple[Any, ...]) -> Task:
    skills = from_column(row[_SKILLS])
    values = list(row)
    values[_SKILLS] = tuple(map(str, skills)) if isinstance(skills, list) else ()
    return Task(*values)


class Tasks:
    def __init__(self, db: Database) -> None:
        self._db = db

    def find(self, task_id: str) -> Task | None:
        return next(iter(select_tasks(self._db, "WHERE t.id = ?", [task_id])), None)

    def get(self, task_id: str) -> Task:
        task = self.find(task_id)
        if task is None:
            raise UnknownTask(task_id)
        return task

    def by_idempotency_key(self, key: str) -> Task | None:
        clauses = "WHERE t.idempotency_key = ? AND t.status <> 'archived' ORDER BY t.created_at DESC LIMIT 1"
        return next(iter(select_tasks(self._db, clauses, [key])), None)

    def matching(self, wanted: TaskFilter) -> list[Task]:
        """In dispatch order: highest priority, then oldest."""
        equal = {"status": wanted.status, "assignee": wanted.assignee, "tenant": wanted.tenant}
        conditions = [(f"t.{column} = ?", value) for column, value in equal.items() if value is not None]
        conditions += [("t.id IN (SELECT task_id FROM triago_tags WHERE tag = ?)", tag) for tag in wanted.tags]
        if wanted.status is None and not wanted.include_archived:
            conditions.append(("t.status <> ?", Status.ARCHIVED))
        where = " AND ".join(condition for condition, _ in conditions) or "TRUE"
        order = f"COALESCE(t.priority, 0) DESC, {OLDEST_FIRST}"
        return select_tasks(self._db, f"WHERE {where} ORDER BY {order}", [value for _, value in conditions])

    def count_by_status(self) -> dict[str, int]:
        return dict(self._db.rows("SELECT status, COUNT(*) FROM tasks GROUP BY status"))

    def unused_id(self) -> str:
        while self.find(task_id := f"t_{os.urandom(4).hex()}"):
            pass
        return task_id

    def insert(self, task: Task) -> None:
        values = {name: getattr(task, name) for name in _FIELDS}
        self._db.insert("tasks", **values | {"skills": to_column(task.skills or None)})

    def update(self, task: Task, **changes: Any) -> Task:
        if "status" in changes:
            raise RuntimeError("A status changes only through move().")
        return self._set(task, changes)

    def move(self, task: Task, move: Move, **changes: Any) -> Task:
        return self._set(task, changes | {"status": destination(task, move)})

    def _set(self, task: Task, changes: dict[str, Any]) -> Task:
        assignments = ", ".join(f"{column} = ?" for column in changes)
        self._db.write(f"UPDATE tasks SET {assignments} WHERE id = ?", [*changes.values(), task.id])
        return replace(task, **{name: value for name, value in changes.items() if name in _FIELDS})

    def tags(self, task_id: str) -> list[str]:
        return [
            tag for (tag,) in self._db.rows("SELECT tag FROM triago_tags WHERE task_id = ? ORDER BY tag", [task_id])
        ]

    def add_tags(self, task_id: str, tags: Iterable[str]) -> None:
        for tag in tags:
            self._db.write("INSERT INTO triago_tags VALUES (?, ?) ON CONFLICT DO NOTHING", [task_id, tag])

    def copy_subscriptions(self, source_id: str, target_id: str) -> None:
        shared = "platform, chat_id, thread_id, user_id, notifier_profile, created_at, last_event_id"
        self._db.write(
            f"INSERT INTO kanban_notify_subs (task_id, {shared}) "
            f"SELECT ?, {shared} FROM kanban_notify_subs WHERE task_id = ?",
            [target_id, source_id],
        )
