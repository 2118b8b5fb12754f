"""Statements on "part of", which task_links cannot tell from "waits for"."""

from orchestrator.domain import Task
from orchestrator.store.codec import from_column
from orchestrator.store.database import Database
from orchestrator.store.tasks import select_tasks


class Parts:
    """A graph that Hermes decomposed has no rows of ours, and is read from its events."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, task_id: str, root_id: str, plan_id: int | None = None, plan_key: str | None = None) -> None:
        position = self._db.value(
            "SELECT COALESCE(MAX(position), -1) + 1 FROM triago_parts WHERE root_id = ?", [root_id]
        )
        self._db.upsert(
            "triago_parts",
            "task_id",
            task_id=task_id,
            root_id=root_id,
            plan_id=plan_id,
            plan_key=plan_key,
            position=position,
        )

    def subtasks(self, root_id: str) -> list[Task]:
        clauses = "JOIN triago_parts p ON p.task_id = t.id WHERE p.root_id = ? ORDER BY p.position"
        ours = select_tasks(self._db, clauses, [root_id])
        listed = [ids for ids in self._event_values(root_id, "decomposed", "child_ids") if isinstance(ids, list)]
        known = {task.id for task in ours}
        others = [i for ids in listed for i in map(str, ids) if i not in known and self._recorded_root(i) is None]
        return [task for task_id in others for task in self._by_id(task_id)] + ours

    def open_subtasks(self, root_id: str) -> list[Task]:
        return [task for task in self.subtasks(root_id) if not task.closed]

    def descendants(self, root_id: str) -> list[Task]:
        """Its subtasks, theirs, and so on."""
        found = self.subtasks(root_id)
        for task in found:
            found += [part for part in self.subtasks(task.id) if part not in found]
        return found

    def detach(self, task_id: str) -> None:
        """An empty root overrides what the events say."""
        self._db.upsert("triago_parts", "task_id", task_id=task_id, root_id="", position=0)

    def rekey(self, task_id: str, plan_id: int, plan_key: str) -> None:
        self._db.write(
            "UPDATE triago_parts SET plan_id = ?, plan_key = ? WHERE task_id = ?", [plan_id, plan_key, task_id]
        )

    def _recorded_root(self, task_id: str) -> str | None:
        root_id: str | None = self._db.value("SELECT root_id FROM triago_parts WHERE task_id = ?", [task_id])
        return root_id

    def root(self, task_id: str) -> Task | None:
        root_id: object = self._recorded_root(task_id)
        if root_id is None:
            root_id = next(iter(self._event_values(task_id, "created", "from_decompose_of")), None)
        return next(iter(self._by_id(str(root_id))), None) if root_id else None

    def plan_key(self, task_id: str) -> tuple[int, str] | None:
        """The plan that made a subtask, and its key there."""
        sql = "SELECT plan_id, plan_key FROM triago_parts WHERE task_id = ? AND plan_id IS NOT NULL"
        return next(iter(self._db.rows(sql, [task_id])), None)

    def _by_id(self, task_id: str) -> list[Task]:
        return select_tasks(self._db, "WHERE t.id = ?", [task_id])

    def _event_values(self, task_id: str, kind: str, field: str) -> list[object]:
        rows = self._db.rows("SELECT payload FROM task_events WHERE task_id = ? AND kind = ?", [task_id, kind])
        payloads = (from_column(payload) for (payload,) in rows)
        return [payload[field] for payload in payloads if isinstance(payload, dict) and field in payload]
