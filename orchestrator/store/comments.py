"""Statements on comments."""

from orchestrator.domain import Comment
from orchestrator.store.database import Database


class Comments:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(
        self, task_id: str, author: str, body: str, *, is_note: bool = False, created_at: int | None = None
    ) -> None:
        comment_id = self._db.insert_numbered(
            "task_comments", task_id=task_id, author=author, body=body, created_at=created_at or self._db.now()
        )
        if is_note:
            self._db.insert("triago_notes", comment_id=comment_id)

    def of(self, task_id: str) -> list[Comment]:
        rows = self._db.rows(
            """SELECT author, CAST(body AS TEXT), created_at, comment_id, id FROM task_comments
               LEFT JOIN triago_notes ON comment_id = id WHERE task_id = ? ORDER BY id""",
            [task_id],
        )
        return [Comment(author, body, at, note is not None, number) for author, body, at, note, number in rows]

    def count(self, task_id: str) -> int:
        return int(self._db.value("SELECT COUNT(*) FROM task_comments WHERE task_id = ?", [task_id]))

    def without_notes(self, task_id: str) -> list[Comment]:
        return [comment for comment in self.of(task_id) if not comment.is_note]
