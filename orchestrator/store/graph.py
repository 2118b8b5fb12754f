"""How tasks relate to each other: "waits for" (links) and "is part of" (subtasks)."""

from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Task
from orchestrator.store.database import Statements, batches, from_column, marks
from orchestrator.store.tasks import OLDEST_FIRST, Tasks, select_tasks

_REACHES = """
WITH RECURSIVE later(id) AS (
    SELECT child_id FROM task_links WHERE parent_id = ?
    UNION SELECT child_id FROM task_links JOIN later ON parent_id = later.id)
SELECT 1 FROM later WHERE id = ? LIMIT 1"""

_HELD_UP = """
WITH RECURSIVE later(id) AS (
    SELECT child_id FROM task_links WHERE parent_id = ?
    UNION SELECT child_id FROM task_links JOIN later ON parent_id = later.id)
SELECT id FROM later WHERE (SELECT status FROM tasks t WHERE t.id = later.id) NOT IN ('done', 'archived') LIMIT ?"""

# The opposite of Task.finished.
UNFINISHED = "t.status <> 'done' AND (t.status <> 'archived' OR t.completed_at IS NULL)"
_PREREQUISITES = "JOIN task_links l ON l.parent_id = t.id WHERE l.child_id = ?"


class Links(Statements):
    """As in Hermes, `parent_id` is the prerequisite and `child_id` is the task that waits."""

    def add(self, prerequisite_id: str, waiter_id: str) -> bool:
        """False if the link was there already. A link that would make a cycle is refused."""
        if waiter_id == prerequisite_id or self._db.value(_REACHES, [waiter_id, prerequisite_id]):
            waiter, other = (Tasks(self._db).find(one) or one for one in (waiter_id, prerequisite_id))
            cause = ["itself"] if waiter == other else [other, ", which already waits for it"]
            raise Conflict(waiter, " cannot wait for ", *cause, ": that would be a cycle.", code="cycle")
        sql = "INSERT INTO task_links (parent_id, child_id) VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        return bool(self._db.write(sql, [prerequisite_id, waiter_id]))

    def remove(self, prerequisite_id: str, waiter_id: str) -> bool:
        sql = "DELETE FROM task_links WHERE parent_id = ? AND child_id = ? RETURNING 1"
        return bool(self._db.write(sql, [prerequisite_id, waiter_id]))

    def prerequisites(self, task_id: str) -> list[Task]:
        return select_tasks(self._db, f"{_PREREQUISITES} ORDER BY {OLDEST_FIRST}", [task_id])

    def is_waiting(self, task_id: str) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM tasks t {_PREREQUISITES} AND {UNFINISHED} LIMIT 1", [task_id]))

    def dependants(self, task_id: str) -> list[Task]:
        clauses = f"JOIN task_links l ON l.child_id = t.id WHERE l.parent_id = ? ORDER BY {OLDEST_FIRST}"
        return select_tasks(self._db, clauses, [task_id])

    def held_up_by(self, task_id: str, most: int) -> list[str]:
        """The open tasks that wait for this one, directly or through others."""
        return self._db.column(_HELD_UP, [task_id, most])

    def stranded(self) -> list[tuple[str, str]]:
        """(prerequisite, waiter) wherever open work waits for a task that was archived unfinished."""
        return self._db.rows(
            """SELECT t.id, waiter.id FROM tasks waiter
               JOIN task_links l ON l.child_id = waiter.id JOIN tasks t ON t.id = l.parent_id
               WHERE waiter.status IN ('triage', 'todo') AND t.status = 'archived' AND t.completed_at IS NULL"""
        )


class Parts(Statements):
    """Which root each subtask belongs to. `task_links` cannot say, because there it looks like any other wait.

    Hermes writes no such rows, so the subtasks of a card that Hermes decomposed are read from the events.
    """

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
        return [*filter(None, map(Tasks(self._db).find, others)), *ours]

    def open_subtasks(self, root_id: str) -> list[Task]:
        return [task for task in self.subtasks(root_id) if not task.closed]

    def descendants(self, root_id: str) -> list[Task]:
        """The root's subtasks, their subtasks, and so on."""
        return [task for subtasks in self.tree(root_id).values() for task in subtasks]

    def tree(self, root_id: str) -> dict[str, list[Task]]:
        """The subtasks of the root, and of each task under it that has any, level by level."""
        found: dict[str, list[Task]] = {}
        level, seen = [root_id], {root_id}
        while level:
            for one in level:
                found[one] = [task for task in self.subtasks(one) if task.id not in seen]
                seen.update(task.id for task in found[one])
            level = self._roots_among([task.id for one in level for task in found[one]])
        return found

    def ancestors(self, task_id: str) -> list[Task]:
        """The task's root, that root's own root, and so on."""
        found: dict[str, Task] = {}
        while (root := self.root(task_id)) and root.id not in found:
            found[task_id := root.id] = root
        return list(found.values())

    def top(self, task_id: str) -> str:
        """The id of the root of the task's whole plan, or its own id if it is no subtask."""
        return self.upwards(task_id)[-1]

    def upwards(self, task_id: str) -> list[str]:
        """The ids of the task and of its ancestors, nearest first."""
        return [task_id, *(root.id for root in self.ancestors(task_id))]

    def _roots_among(self, ids: list[str]) -> list[str]:
        roots: set[str] = set()
        for batch in batches(ids):
            sql = f"""SELECT root_id FROM triago_parts WHERE root_id IN ({marks(batch)}) UNION
                      SELECT task_id FROM task_events WHERE task_id IN ({marks(batch)}) AND kind = 'decomposed'"""
            roots.update(self._db.column(sql, [*batch, *batch]))
        return [task_id for task_id in ids if task_id in roots]

    def detach(self, task_id: str) -> None:
        """Store an empty root. Deleting the row would not do, because the root would then be read from the events."""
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
        return Tasks(self._db).find(str(root_id)) if root_id else None

    def all_roots(self) -> dict[str, str]:
        """Each subtask's root, in two statements, for a list of the whole board."""
        sql = """SELECT task_id, payload FROM task_events WHERE kind = 'created' AND payload LIKE ?
                 AND task_id NOT IN (SELECT task_id FROM triago_parts)"""
        payloads = ((task_id, from_column(text)) for task_id, text in self._db.rows(sql, ["%from_decompose_of%"]))
        roots = {task_id: one.get("from_decompose_of") for task_id, one in payloads if isinstance(one, dict)}
        roots.update(self._db.rows("SELECT task_id, root_id FROM triago_parts"))
        return {task_id: str(root_id) for task_id, root_id in roots.items() if root_id}

    def plan_key(self, task_id: str) -> tuple[int, str] | None:
        """The plan that made a subtask, and its key there."""
        sql = "SELECT plan_id, plan_key FROM triago_parts WHERE task_id = ? AND plan_id IS NOT NULL"
        return next(iter(self._db.rows(sql, [task_id])), None)

    def _event_values(self, task_id: str, kind: str, field: str) -> list[object]:
        sql = "SELECT payload FROM task_events WHERE task_id = ? AND kind = ?"
        payloads = map(from_column, self._db.column(sql, [task_id, kind]))
        return [payload[field] for payload in payloads if isinstance(payload, dict) and field in payload]
