"""Statements on the results that automation is to merge or push."""

from orchestrator.domain.merge_queue import Entry
from orchestrator.store.database import Statements

_DONE = "triago_merge_queue q WHERE (SELECT status FROM tasks t WHERE t.id = q.task_id) = 'done'"


class MergeQueue(Statements):
    """A reopened task's entry stays out of sight, so that its rounds still count when it is done again."""

    def entries(self) -> list[Entry]:
        return self._db.records(Entry, f"{_DONE} ORDER BY position")

    def is_empty(self) -> bool:
        return not self._db.value(f"SELECT 1 FROM {_DONE} LIMIT 1")

    def find(self, task_id: str) -> Entry | None:
        return self._db.record(Entry, "triago_merge_queue WHERE task_id = ?", task_id)

    def add(self, task_id: str) -> None:
        last = self._db.value("SELECT MAX(position) FROM triago_merge_queue") or 0
        untried = {"refusal": None, "basis": None, "retry_at": None, "delays": 0, "told": None}
        self._db.upsert("triago_merge_queue", "task_id", task_id=task_id, position=last + 1, **untried)

    def update(self, entry: Entry, **facts: object) -> None:
        """Like `remove`, it does nothing if the task has finished again since the entry was read."""
        assignments = ", ".join(f"{column} = ?" for column in facts)
        sql = f"UPDATE triago_merge_queue SET {assignments} WHERE task_id = ? AND position = ?"
        self._db.write(sql, [*facts.values(), entry.task_id, entry.position])

    def forget_tries(self, told: str) -> None:
        self._db.write("UPDATE triago_merge_queue SET told = NULL WHERE told = ?", [told])

    def remove(self, entry: Entry) -> None:
        sql = "DELETE FROM triago_merge_queue WHERE task_id = ? AND position = ?"
        self._db.write(sql, [entry.task_id, entry.position])

    def clear(self) -> None:
        self._db.write("DELETE FROM triago_merge_queue")
