"""The editions of the requirements documents that cards were made from."""

from dataclasses import asdict

from orchestrator.domain.records import frozen
from orchestrator.store.database import Statements


@frozen
class Edition:
    """A document's text, as it was given for a card."""

    # The file's name. Empty for a text that came without one.
    name: str
    text: str
    # The file's real path, if Triago read the file itself.
    source: str | None = None
    # For a card that asks only for a change: the text that the cards before it were planned from.
    built_on: str | None = None
    # For an edition that replaced the card's body: how the body changed, as the JSON of a `Change`.
    difference: str | None = None
    # Whether that change asks for work, and no plan has been made since.
    is_unplanned: bool = False
    task_id: str = ""
    id: int = 0


class Editions(Statements):
    def add(self, task_id: str, edition: Edition) -> None:
        values = asdict(edition) | {"task_id": task_id, "is_unplanned": int(edition.is_unplanned)}
        del values["id"]
        self._db.insert_numbered("triago_editions", **values)

    def of(self, task_id: str) -> list[Edition]:
        """Oldest first."""
        return self._db.records(Edition, "triago_editions WHERE task_id = ? ORDER BY id", task_id)

    def differences(self, task_id: str, *, only_unplanned: bool = False) -> list[str]:
        sql = """SELECT difference FROM triago_editions
                 WHERE task_id = ? AND difference IS NOT NULL AND is_unplanned >= ? ORDER BY id"""
        return self._db.column(sql, [task_id, int(only_unplanned)])

    def latest(self) -> list[Edition]:
        """The last edition of each card that exists, newest first."""
        last = "SELECT MAX(e.id) FROM triago_editions e JOIN tasks t ON t.id = e.task_id GROUP BY e.task_id"
        return self._db.records(Edition, f"triago_editions WHERE id IN ({last}) ORDER BY id DESC")

    def unplanned(self, most: int) -> list[str]:
        """The open cards whose document has an edit with no plan."""
        sql = """SELECT DISTINCT e.task_id FROM triago_editions e JOIN tasks t ON t.id = e.task_id
                 WHERE e.is_unplanned = 1 AND t.status NOT IN ('done', 'archived') ORDER BY e.task_id LIMIT ?"""
        return self._db.column(sql, [most])

    def note_planned(self, task_id: str) -> None:
        self._db.write("UPDATE triago_editions SET is_unplanned = 0 WHERE task_id = ? AND is_unplanned = 1", [task_id])

    def note_moved(self, edition: Edition, name: str, source: str | None) -> None:
        self._db.update("triago_editions", edition.id, name=name or edition.name, source=source or edition.source)
