"""What Triago knows of a card that Hermes's tables have no column for: where it came from, and what people decided."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from orchestrator.store.database import Database


@dataclass(frozen=True)
class CardFacts:
    """A card that another program made has the defaults."""

    # The task whose worker added the card through Triago.
    by_task: str | None = None
    # Whether a person made or released it. A card with a profile as its author may otherwise be a Hermes worker's.
    outside_run: bool = False
    # Whether it was made with a priority of 0 that someone chose.
    has_priority: bool = False
    # The name of the requirements document that its body was read from.
    document: str | None = None
    # The format of the file that it was imported from, its id there, and an id that holds in every file, such as a URL.
    imported: str | None = None
    tracker_id: str | None = None
    tracker_key: str | None = None
    # Set only on a subtask that was archived along with its root: its status until then, or "" if that is unknown.
    archived_from: str | None = None
    # Whether a person has rejected or undone its plan since it was last released.
    is_plan_refused: bool = False
    # How many runs it had had when a person last released it from a limit. None if nobody has.
    forgiven_runs: int | None = None


@dataclass(frozen=True)
class Descent:
    """A card that a worker added, and the person's card, or request, that it descends from."""

    task_id: str
    request_id: str
    # The task whose worker added it.
    by_task: str
    generation: int
    # Its place among all the cards that descend from the request, from 1.
    number: int


_FACTS = {field.name: field.type is bool for field in fields(CardFacts)}
_SELECT_DESCENTS = f"SELECT {', '.join(field.name for field in fields(Descent))} FROM triago_descents"


class Cards:
    def __init__(self, db: Database) -> None:
        self._db = db

    def of(self, task_id: str) -> CardFacts:
        rows = self._db.rows(f"SELECT {', '.join(_FACTS)} FROM triago_cards WHERE task_id = ?", [task_id])
        pairs = zip(_FACTS.items(), rows[0] if rows else (), strict=False)
        values: dict[str, Any] = {name: bool(value) if is_flag else value for (name, is_flag), value in pairs}
        return CardFacts(**values)

    def update(self, task_id: str, **facts: Any) -> None:
        values = {name: int(value) if _FACTS[name] else value for name, value in facts.items()}
        self._db.upsert("triago_cards", "task_id", task_id=task_id, **values)

    def note_release(self, task_id: str, *, from_limit: bool) -> None:
        self.update(task_id, outside_run=True, is_plan_refused=False)
        if from_limit:
            runs = self._db.value("SELECT COUNT(*) FROM task_runs WHERE task_id = ?", [task_id])
            self.update(task_id, forgiven_runs=runs)

    def was_made_before(self, task_id: str, other_id: str) -> bool:
        """By their order on the board, which tells apart two cards that were made in the same second."""
        sql = "SELECT 1 FROM tasks one, tasks other WHERE one.id = ? AND other.id = ? AND one.rowid < other.rowid"
        return bool(self._db.value(sql, [task_id, other_id]))


class Descents:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, descent: Descent) -> None:
        self._db.upsert("triago_descents", "task_id", **asdict(descent))

    def of(self, task_id: str) -> Descent | None:
        return next((Descent(*row) for row in self._db.rows(f"{_SELECT_DESCENTS} WHERE task_id = ?", [task_id])), None)

    def under(self, request_id: str) -> list[Descent]:
        """Each comes after the card whose worker added it."""
        sql = f"{_SELECT_DESCENTS} WHERE request_id = ? ORDER BY number, generation"
        return [Descent(*row) for row in self._db.rows(sql, [request_id])]

    def count(self, request_id: str) -> int:
        return int(self._db.value("SELECT MAX(number) FROM triago_descents WHERE request_id = ?", [request_id]) or 0)
