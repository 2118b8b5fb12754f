"""Stored assessments: what triage suggests for a card, and what became of that."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from orchestrator.store.database import Database, from_column, to_column


class State(StrEnum):
    SUGGESTED = "suggested"
    ACCEPTED = "accepted"
    DISMISSED = "dismissed"


@dataclass(frozen=True)
class StoredAssessment:
    id: int
    task_id: str
    state: str
    # A digest of the card's words. If they change, the assessment no longer fits.
    basis: str
    verdict: str
    content: str
    # None if no model was asked.
    model: str | None
    # What accepting it changed, for `undo`.
    changes: dict[str, Any]


class Assessments:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, task_id: str, *, basis: str, verdict: str, content: str, model: str | None, author: str) -> None:
        """Replaces an earlier assessment that nobody acted on."""
        self._db.write("DELETE FROM triago_assessments WHERE task_id = ? AND state = 'suggested'", [task_id])
        self._db.insert(
            "triago_assessments",
            task_id=task_id,
            state=State.SUGGESTED.value,
            basis=basis,
            verdict=verdict,
            content=content,
            model=model,
            author=author,
            created_at=self._db.now(),
        )

    def of(self, task_id: str) -> list[StoredAssessment]:
        """Newest first."""
        sql = """SELECT id, task_id, state, basis, verdict, content, model, changes
                 FROM triago_assessments WHERE task_id = ? ORDER BY id DESC"""
        found = self._db.rows(sql, [task_id])
        return [StoredAssessment(*row[:-1], changes=from_column(row[-1]) or {}) for row in found]  # type: ignore[misc]

    def settle(self, assessment: StoredAssessment, state: State, changes: dict[str, Any] | None = None) -> None:
        self._db.update("triago_assessments", assessment.id, state=state.value, changes=to_column(changes))
