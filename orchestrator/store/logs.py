"""Statements on workers' output. Only a shared board keeps it, so that any host can read it."""

from orchestrator.store.database import Database

# Each piece with the bytes that come after it.
_FROM_THE_END = """SELECT run_id, position, SUM(LENGTH(piece)) OVER (ORDER BY run_id DESC, position DESC)
                   - LENGTH(piece) AS later FROM triago_logs WHERE task_id = ?"""


class Logs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, task_id: str, run_id: int, position: int, piece: bytes, kept_bytes: int) -> None:
        """Outside any transaction, so that output wakes no dispatcher. Sending a piece again does no harm."""
        self._db.rows(
            """INSERT INTO triago_logs VALUES (?, ?, ?, ?, ?)
               ON CONFLICT (task_id, run_id, position) DO UPDATE SET piece = excluded.piece""",
            [task_id, run_id, position, piece, self._db.now()],
        )
        old = f"SELECT run_id, position FROM ({_FROM_THE_END}) pieces WHERE later >= ?"
        sql = f"DELETE FROM triago_logs WHERE task_id = ? AND (run_id, position) IN ({old})"
        self._db.rows(sql, [task_id, task_id, kept_bytes])

    def of(self, task_id: str) -> bytes | None:
        rows = self._db.rows("SELECT piece FROM triago_logs WHERE task_id = ? ORDER BY run_id, position", [task_id])
        return b"".join(piece for (piece,) in rows) if rows else None

    def forget_before(self, moment: int) -> int:
        """Returns the number of closed tasks whose output was deleted."""
        sql = """DELETE FROM triago_logs WHERE task_id IN (
                     SELECT task_id FROM triago_logs l JOIN tasks t ON t.id = l.task_id
                     WHERE t.status IN ('done', 'archived') GROUP BY task_id HAVING MAX(l.created_at) < ?)
                 RETURNING task_id"""
        return len(set(self._db.write(sql, [moment])))
