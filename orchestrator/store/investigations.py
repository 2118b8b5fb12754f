"""Statements on the investigations of bug reports."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, is_dataclass, replace
from typing import Any

from orchestrator.domain.investigation import BugTest, Investigation, Suspect
from orchestrator.store.database import Statements, from_column, to_column

# The columns that hold a list as JSON, each with the reader of one item.
_LISTS: dict[str, Callable[[Any], object]] = {
    "tests": lambda item: BugTest(**item),
    "suspects": lambda item: Suspect(**item),
    "questions": str,
    "left_out": str,
}


class Investigations(Statements):
    def of(self, task_id: str) -> list[Investigation]:
        """The newest comes first."""
        return self._select("task_id = ? ORDER BY id DESC", task_id)

    def latest(self, task_id: str) -> Investigation | None:
        return next(iter(self._select("task_id = ? ORDER BY id DESC LIMIT 1", task_id)), None)

    def run_by(self, task_id: str | None) -> Investigation | None:
        """The investigation whose run this card holds."""
        return next(iter(self._select("by_task = ?", task_id)), None)

    def reopened_cards(self, most: int) -> list[str]:
        """The cards that held a run, and are queued again."""
        sql = """SELECT t.id FROM triago_investigations i JOIN tasks t ON t.id = i.by_task
                 WHERE t.status IN ('triage', 'todo', 'ready') ORDER BY i.id DESC LIMIT ?"""
        return self._db.column(sql, [most])

    def is_open(self, task_id: str) -> bool:
        sql = "SELECT 1 FROM triago_investigations WHERE task_id = ? AND outcome IS NULL"
        return bool(self._db.value(sql, [task_id]))

    def add(self, task_id: str, **facts: Any) -> Investigation:
        self._db.insert("triago_investigations", task_id=task_id, created_at=self._db.now(), **_stored(facts))
        return self.of(task_id)[0]

    def update(self, investigation: Investigation, **changes: Any) -> Investigation:
        self._db.update("triago_investigations", investigation.id, **_stored(changes))
        return replace(investigation, **changes)

    def _select(self, where: str, value: object) -> list[Investigation]:
        rows = self._db.records(Investigation, f"triago_investigations WHERE {where}", value)
        return [replace(row, **{name: _items(name, getattr(row, name)) for name in _LISTS}) for row in rows]


def _stored(facts: dict[str, Any]) -> dict[str, Any]:
    def column(name: str, value: Any) -> Any:
        if name in _LISTS:
            return to_column([asdict(item) if is_dataclass(item) else item for item in value])  # type: ignore[arg-type]
        return int(value) if isinstance(value, bool) else str(value) if isinstance(value, str) else value

    return {name: column(name, value) for name, value in facts.items()}


def _items(name: str, stored: str | None) -> Any:
    # An export may have been edited.
    with suppress(TypeError):
        return tuple(map(_LISTS[name], from_column(stored) or ()))
    return ()
