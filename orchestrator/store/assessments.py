"""Stored assessments: what triage suggests for a card, and what became of that."""

from dataclasses import dataclass
from typing import Any

from orchestrator.domain.plan import ASSESSMENT_MOVES, AssessmentState
from orchestrator.domain.problem import Conflict
from orchestrator.store.database import Database, from_column, to_column

WOULD_CLOSE = "state = 'suggested' AND verdict IN ('duplicate', 'decline')"
# True of a task `t` that an assessment would close, until a person has decided.
AWAITS_DECISION = f"EXISTS (SELECT 1 FROM triago_assessments WHERE task_id = t.id AND {WOULD_CLOSE})"


@dataclass(frozen=True)
class StoredAssessment:
    id: int
    task_id: str
    state: str
    # A digest of the card's words. If they change, the assessment no longer fits.
    basis: str
    # None if no model was asked.
    model: str | None
    created_at: int
    payload: dict[str, Any]
    # What a decision on it changed, for `undo`.
    replaced: dict[str, Any]
    # Whether the card was given a plan after that decision. `undo` then takes back the plan first.
    is_overtaken: bool


class Assessments:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, task_id: str, *, basis: str, payload: dict[str, Any], model: str | None, author: str) -> None:
        """Replaces an earlier assessment that nobody acted on."""
        self._db.touched.add(task_id)
        self._db.write("DELETE FROM triago_assessments WHERE task_id = ? AND state = 'suggested'", [task_id])
        self._db.insert(
            "triago_assessments",
            task_id=task_id,
            state=AssessmentState.SUGGESTED.value,
            basis=basis,
            verdict=payload["verdict"],
            payload=to_column(payload),
            model=model,
            author=author,
            created_at=self._db.now(),
        )

    def of(self, task_id: str) -> list[StoredAssessment]:
        """Newest first."""
        sql = """SELECT id, state, basis, model, created_at, payload, replaced, is_overtaken
                 FROM triago_assessments WHERE task_id = ? ORDER BY id DESC"""
        return [
            StoredAssessment(
                number, task_id, state, basis, model, at, _object(payload), _object(replaced), bool(overtaken)
            )
            for number, state, basis, model, at, payload, replaced, overtaken in self._db.rows(sql, [task_id])
        ]

    def latest(self, task_id: str) -> StoredAssessment | None:
        return next(iter(self.of(task_id)), None)

    def move(
        self, assessment: StoredAssessment, state: AssessmentState, replaced: dict[str, Any] | None = None
    ) -> None:
        if state not in ASSESSMENT_MOVES.get(assessment.state, ()):
            raise Conflict(f"The assessment of {assessment.task_id} cannot go from {assessment.state} to {state}.")
        self._db.touched.add(assessment.task_id)
        self._db.update(
            "triago_assessments", assessment.id, state=state.value, replaced=to_column(replaced), is_overtaken=0
        )

    def mark_overtaken(self, task_id: str) -> None:
        self._db.write("UPDATE triago_assessments SET is_overtaken = 1 WHERE task_id = ?", [task_id])

    def remove(self, assessment: StoredAssessment) -> None:
        self._db.touched.add(assessment.task_id)
        self._db.write("DELETE FROM triago_assessments WHERE id = ?", [assessment.id])

    def waiting(self) -> set[str]:
        """The cards whose assessment nobody has acted on."""
        return {one for (one,) in self._db.rows("SELECT task_id FROM triago_assessments WHERE state = 'suggested'")}

    def would_close(self, task_id: str) -> StoredAssessment | None:
        """The card's assessment, if it would close the card and no person has decided yet."""
        is_open = self._db.value(f"SELECT 1 FROM triago_assessments WHERE task_id = ? AND {WOULD_CLOSE}", [task_id])
        return self.latest(task_id) if is_open else None

    def awaiting_decision(self, most: int) -> list[str]:
        """The cards in triage that an assessment would close."""
        sql = f"""SELECT task_id FROM triago_assessments a CROSS JOIN tasks t
                  WHERE {WOULD_CLOSE} AND t.id = task_id AND t.status IN ('triage', 'scheduled')
                  ORDER BY a.id DESC LIMIT ?"""
        return [task_id for (task_id,) in self._db.rows(sql, [most])]

    def common_tags(self, most: int) -> list[str]:
        sql = "SELECT tag FROM triago_tags GROUP BY tag ORDER BY COUNT(*) DESC, tag LIMIT ?"
        return [tag for (tag,) in self._db.rows(sql, [most])]


def _object(text: str | None) -> dict[str, Any]:
    return value if isinstance(value := from_column(text), dict) else {}
