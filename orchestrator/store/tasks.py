"""Statements on tasks, their tags, and what Triago knows of a card that Hermes's tables have no column for."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from operator import attrgetter
from typing import Any, NamedTuple

from orchestrator.domain.problem import UnknownTask
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Attachment, Move, Status, Task, destination
from orchestrator.store.database import Database, Statements, batches, from_column, marks, quoted, to_column
from orchestrator.store.hermes_versions import WORKER_FINGERPRINT, extra_columns, inherited_columns
from orchestrator.store.holds import REAL_STATUS

_FIELDS = [field.name for field in fields(Task)]
_STATUS, _PRIORITY, _SKILLS = map(_FIELDS.index, ("status", "priority", "skills"))
_SELECTED = ", ".join(REAL_STATUS if name == "status" else f"t.{name}" for name in _FIELDS)
_INSERT = f"INSERT INTO tasks ({', '.join(_FIELDS)}) VALUES ({marks(_FIELDS)})"
_values_of = attrgetter(*_FIELDS)
# Tasks made in the same second keep the order in which they were made.
OLDEST_FIRST = "t.created_at, t.rowid"
DISPATCH_ORDER = f"COALESCE(t.priority, 0) DESC, {OLDEST_FIRST}"
_COLUMN_NUMBERS = " ".join(f"WHEN '{status}' THEN {number}" for number, status in enumerate(Status))
_ORDERS = {
    "priority": DISPATCH_ORDER,
    # As in Hermes, this is `priority` reversed, so the lowest comes first.
    "priority-desc": f"COALESCE(t.priority, 0), {OLDEST_FIRST}",
    "created": OLDEST_FIRST,
    "created-desc": "t.created_at DESC, t.rowid DESC",
    "completed-desc": "t.completed_at DESC NULLS LAST, t.rowid DESC",
    "status": f"CASE {REAL_STATUS} {_COLUMN_NUMBERS} END, {DISPATCH_ORDER}",
    "assignee": f"t.assignee NULLS LAST, {DISPATCH_ORDER}",
    "title": f"LOWER(t.title), {OLDEST_FIRST}",
    "updated": "(SELECT MAX(id) FROM task_events WHERE task_id = t.id) DESC NULLS LAST",
}


def _bare(tag: str) -> str:
    """`#billing` is how the tag `billing` is shown and searched for. In `#123` the sign is part of the name."""
    return re.sub(r"^#+(?=[^\W\d])", "", tag.strip())


def _is_tag(written: str) -> tuple[str, list[str]]:
    """A condition that `tag` is this one in any letter case, and its values. Older boards may have it with its `#`."""
    name = _bare(written)
    # SQLite's LOWER changes only the letters of ASCII.
    cases = [name] if name.isascii() else [name, name.lower(), name.upper(), name.capitalize(), name.title()]
    spellings = [written, *(sign + one for one in cases for sign in ("", "#") if _bare(sign + one) == one)]
    return f"LOWER(tag) IN ({', '.join(['LOWER(?)'] * len(spellings))})", spellings


@frozen
class TaskFilter:
    status: str | None = None
    assignee: str | None = None
    tenant: str | None = None
    tags: Sequence[str] = ()
    include_archived: bool = False
    # Words, "phrases" and #tags that a task must all have. docs/how-to/board.md gives the rules.
    search: str = ""
    sort: str = "priority"
    limit: int | None = None
    workflow_template_id: str | None = None
    current_step_key: str | None = None
    unassigned: bool = False

    def where(self, db: Database) -> tuple[str, list[Any]]:
        """A condition on `tasks t`, and its values."""
        equal = {
            name: getattr(self, name) for name in ("assignee", "tenant", "workflow_template_id", "current_step_key")
        }
        conditions = [(f"t.{column} = ?", value) for column, value in equal.items() if value is not None]
        if self.status is not None:
            # The second condition is the exact one. The first is there because it can use an index.
            conditions += [("t.status IN (?, 'scheduled')", self.status), (f"{REAL_STATUS} = ?", self.status)]
        elif not self.include_archived:
            conditions.append(("t.status IS DISTINCT FROM ?", Status.ARCHIVED))
        found, values = db.search.conditions(self.search) if self.search.strip() else ([], [])
        for is_tag, spellings in map(_is_tag, self.tags):
            found, values = [*found, f"t.id IN (SELECT task_id FROM triago_tags WHERE {is_tag})"], [*values, *spellings]
        nobody = ["t.assignee IS NULL"] if self.unassigned else []
        where = " AND ".join([*(condition for condition, _ in conditions), *nobody, *found])
        return where or "TRUE", [*(value for _, value in conditions), *values]


class TaskLine(NamedTuple):
    """What a list shows of a task. It is several times cheaper to read than a Task."""

    id: str
    status: str
    title: str
    assignee: str | None
    tenant: str | None


def select_tasks(db: Database, clauses: str, values: Sequence[Any]) -> list[Task]:
    """`clauses` follow `FROM tasks t`."""
    return [_task(row) for row in db.rows(f"SELECT {_SELECTED} FROM tasks t {clauses}", values)]


def _task(row: tuple[Any, ...]) -> Task:
    skills = from_column(row[_SKILLS])
    values = list(row)
    values[_SKILLS] = tuple(map(str, skills)) if isinstance(skills, list) else ()
    # Another program may leave these NULL.
    values[_STATUS], values[_PRIORITY] = row[_STATUS] or "", row[_PRIORITY] or 0
    return Task(*values)


def stream_tasks(db: Database, clauses: str, values: Sequence[Any]) -> Iterator[Task]:
    """Like `select_tasks`, but holds only a few tasks at a time, and has the database sort only their numbers."""
    return _by_number(db, db.column(f"SELECT t.rowid FROM tasks t {clauses}", values))


def _by_number(db: Database, numbers: Sequence[int]) -> Iterator[Task]:
    for batch in batches(numbers):
        rows = db.rows(f"SELECT {_SELECTED}, t.rowid FROM tasks t WHERE t.rowid IN ({marks(batch)})", batch)
        found = {row[-1]: row[:-1] for row in rows}
        yield from (_task(found[number]) for number in batch if number in found)


class Tasks(Statements):
    def find(self, task_id: str) -> Task | None:
        return next(iter(select_tasks(self._db, "WHERE t.id = ?", [task_id])), None)

    def get(self, task_id: str) -> Task:
        task = self.find(task_id)
        if task is None:
            raise UnknownTask(task_id)
        return task

    def starting_with(self, prefix: str, most: int) -> list[Task]:
        return select_tasks(self._db, "WHERE SUBSTR(t.id, 1, ?) = ? ORDER BY t.id LIMIT ?", [len(prefix), prefix, most])

    def by_idempotency_key(self, key: str) -> Task | None:
        clauses = "WHERE t.idempotency_key = ? AND t.status <> 'archived' ORDER BY t.created_at DESC LIMIT 1"
        return next(iter(select_tasks(self._db, clauses, [key])), None)

    def matching(self, wanted: TaskFilter) -> list[Task]:
        return list(self.each(wanted))

    def each(self, wanted: TaskFilter) -> Iterator[Task]:
        """The matching tasks, read as they are needed."""
        return stream_tasks(self._db, *self._clauses(wanted))

    def lines(self, wanted: TaskFilter) -> list[TaskLine]:
        clauses, values = self._clauses(wanted)
        sql = f"SELECT t.id, COALESCE({REAL_STATUS}, ''), t.title, t.assignee, t.tenant FROM tasks t {clauses}"
        return list(map(TaskLine._make, self._db.rows(sql, values)))

    def _clauses(self, wanted: TaskFilter) -> tuple[str, list[Any]]:
        where, values = wanted.where(self._db)
        limit = "" if wanted.limit is None else f" LIMIT {int(wanted.limit)}"
        return f"WHERE {where} ORDER BY {_ORDERS[wanted.sort]}{limit}", values

    def among(self, task_ids: Collection[str]) -> Iterator[Task]:
        """Those of these tasks that exist and are not archived, in dispatch order."""
        sql = "SELECT priority, created_at, rowid FROM tasks WHERE status IS DISTINCT FROM 'archived' AND id IN ({})"
        rows = [row for batch in batches(list(task_ids)) for row in self._db.rows(sql.format(marks(batch)), batch)]
        rows.sort(key=lambda row: (-(row[0] or 0), *row[1:]))
        return _by_number(self._db, [number for _, _, number in rows])

    def titles_of(self, task_ids: Collection[str]) -> dict[str, str]:
        sql = "SELECT id, title FROM tasks WHERE id IN ({})"
        return dict(row for batch in batches(list(task_ids)) for row in self._db.rows(sql.format(marks(batch)), batch))

    def count_by_assignee(self) -> list[tuple[str, str, int]]:
        """(assignee, status, count), archived tasks left out."""
        return self._db.rows(
            f"""SELECT assignee, {REAL_STATUS}, COUNT(*) FROM tasks t
                WHERE assignee IS NOT NULL AND status <> 'archived' GROUP BY 2, 1"""
        )

    def any_open_in(self, folder: str) -> bool:
        sql = "SELECT 1 FROM tasks WHERE status NOT IN ('done', 'archived') AND workspace_path = ? LIMIT 1"
        return bool(self._db.value(sql, [folder]))

    def made_in_session(self, session_id: str) -> list[Task]:
        return select_tasks(self._db, f"WHERE t.session_id = ? ORDER BY {OLDEST_FIRST}", [session_id])

    def oldest_ready(self) -> int | None:
        sql = "SELECT created_at FROM tasks WHERE status = 'ready' ORDER BY created_at LIMIT 1"
        created_at: int | None = self._db.value(sql)
        return created_at

    def count_by_status(self) -> dict[str, int]:
        sql = f"""SELECT status, COUNT(*) FROM tasks WHERE status <> 'scheduled' GROUP BY status
                  UNION ALL SELECT {REAL_STATUS}, COUNT(*) FROM tasks t WHERE status = 'scheduled' GROUP BY 1"""
        counts: Counter[str] = Counter()
        for status, count in self._db.rows(sql):
            counts[status or ""] += count
        return dict(counts)

    def unused_id(self) -> str:
        while self.find(task_id := f"t_{os.urandom(4).hex()}"):
            pass
        return task_id

    def insert(self, task: Task) -> None:
        values = list(_values_of(task))
        values[_SKILLS] = to_column(task.skills or None)
        self._db.write(_INSERT, values)

    def update(self, task: Task, **changes: Any) -> Task:
        if "status" in changes:
            raise RuntimeError("A status changes only through move().")
        return self._set(task, changes)

    def move(self, task: Task, move: Move, **changes: Any) -> Task:
        return self._set(task, changes | {"status": destination(task, move)})

    def _set(self, task: Task, changes: dict[str, Any]) -> Task:
        self._db.touched.add(task.id)
        self._db.update("tasks", task.id, **changes)
        if "worker_pid" in changes:
            # With an earlier worker's fingerprint, Hermes would take the next worker for dead.
            self.clear_extra(task.id, WORKER_FINGERPRINT)
        return replace(task, **{name: value for name, value in changes.items() if name in _FIELDS})

    def extras(self, task_id: str) -> dict[str, Any]:
        """The task's values in the columns that a newer Hermes has added, without those that are NULL."""
        if not (names := list(extra_columns(self._db, "tasks"))):
            return {}
        rows = self._db.rows(f"SELECT {', '.join(map(quoted, names))} FROM tasks WHERE id = ?", [task_id])
        return {name: value for row in rows for name, value in zip(names, row, strict=True) if value is not None}

    def clear_extra(self, task_id: str, name: str) -> None:
        if (column := self._db.columns("tasks").get(name)) and not column.not_null:
            self._db.update("tasks", task_id, **{name: None})

    def inherit_extras(self, source_id: str, target_id: str) -> None:
        # Another program may have put a unique index on a column of a SQLite board.
        verb = "UPDATE" if self._db.enforces_types else "UPDATE OR IGNORE"
        for name in inherited_columns(self._db, "tasks"):
            sql = f"{verb} tasks SET {name} = (SELECT {name} FROM tasks WHERE id = ?) WHERE id = ?"
            self._db.write(sql, [source_id, target_id])

    def tags(self, task_id: str) -> list[str]:
        return self._db.column("SELECT tag FROM triago_tags WHERE task_id = ? ORDER BY tag", [task_id])

    def has_tag(self, task_id: str, tag: str) -> bool:
        """In any spelling."""
        is_tag, spellings = _is_tag(tag)
        return bool(self._db.value(f"SELECT 1 FROM triago_tags WHERE task_id = ? AND {is_tag}", [task_id, *spellings]))

    def add_tags(self, task_id: str, tags: Iterable[str]) -> list[str]:
        """Returns those that the task lacked, as they are stored. A tag that the board has keeps its spelling."""
        added = []
        for tag in tags:
            if self.has_tag(task_id, tag):
                continue
            is_tag, spellings = _is_tag(tag)
            # An older board may have several spellings, and then the one that was written stands.
            sql = f"""INSERT INTO triago_tags VALUES (?, COALESCE(
                          (SELECT tag FROM triago_tags WHERE tag = ? LIMIT 1),
                          (SELECT tag FROM triago_tags WHERE {is_tag} LIMIT 1), ?))
                      ON CONFLICT DO NOTHING RETURNING tag"""
            added += [stored for (stored,) in self._db.write(sql, [task_id, tag, *spellings, _bare(tag)])]
        return added

    def remove_tags(self, task_id: str, tags: Iterable[str]) -> None:
        """An older card may have several spellings, and then only the one that was written goes."""
        own = self.tags(task_id)
        for tag in tags:
            is_tag, spellings = ("tag = ?", [tag]) if tag in own else _is_tag(tag)
            self._db.write(f"DELETE FROM triago_tags WHERE task_id = ? AND {is_tag}", [task_id, *spellings])

    def attachments(self, task_id: str) -> list[Attachment]:
        return self._db.records(Attachment, "task_attachments WHERE task_id = ? ORDER BY id", task_id)

    def copy_subscriptions(self, source_id: str, target_id: str) -> None:
        known = "platform, chat_id, thread_id, user_id, notifier_profile, created_at, last_event_id"
        shared = ", ".join([known, *inherited_columns(self._db, "kanban_notify_subs")])
        self._db.write(
            f"INSERT INTO kanban_notify_subs (task_id, {shared}) "
            f"SELECT ?, {shared} FROM kanban_notify_subs WHERE task_id = ?",
            [target_id, source_id],
        )


@frozen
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
    # Whether a person has released it by name for an agent that cannot be kept off the network.
    may_have_network: bool = False
    # Whether a person, and not an agent, has released it from triage's hold.
    is_released: bool = False
    # Whether a person has accepted or released it, and no outsider has edited its source since.
    is_vouched_for: bool = False


@frozen
class Descent:
    """A card that a worker added, and the person's card, or request, that it descends from."""

    task_id: str
    request_id: str
    # The task whose worker added it.
    by_task: str
    generation: int
    # Its place among all the cards that descend from the request, from 1.
    number: int


class Cards(Statements):
    def of(self, task_id: str) -> CardFacts:
        return self._db.record(CardFacts, "triago_cards WHERE task_id = ?", task_id) or CardFacts()

    def update(self, task_id: str, **facts: Any) -> None:
        self._db.upsert("triago_cards", "task_id", task_id=task_id, **facts)

    def note_release(self, task_id: str, *, from_limit: bool) -> None:
        self.update(task_id, outside_run=True, is_plan_refused=False)
        if from_limit:
            runs = self._db.value("SELECT COUNT(*) FROM task_runs WHERE task_id = ?", [task_id])
            self.update(task_id, forgiven_runs=runs)

    def was_made_before(self, task_id: str, other_id: str) -> bool:
        """By their order on the board, which tells apart two cards that were made in the same second."""
        sql = "SELECT 1 FROM tasks one, tasks other WHERE one.id = ? AND other.id = ? AND one.rowid < other.rowid"
        return bool(self._db.value(sql, [task_id, other_id]))


class Descents(Statements):
    def add(self, descent: Descent) -> None:
        self._db.upsert("triago_descents", "task_id", **asdict(descent))

    def of(self, task_id: str) -> Descent | None:
        return self._db.record(Descent, "triago_descents WHERE task_id = ?", task_id)

    def under(self, request_id: str) -> list[Descent]:
        """Each comes after the card whose worker added it."""
        return self._db.records(Descent, "triago_descents WHERE request_id = ? ORDER BY number, generation", request_id)

    def added_by(self, task_id: str) -> list[Task]:
        """The cards that this task's own workers added, oldest first."""
        clauses = f"""JOIN triago_descents d ON d.task_id = t.id WHERE d.by_task = ?
            AND NOT EXISTS (SELECT 1 FROM triago_investigations i WHERE i.by_task = t.id) ORDER BY {OLDEST_FIRST}"""
        return select_tasks(self._db, clauses, [task_id])

    def count(self, request_id: str) -> int:
        return int(self._db.value("SELECT MAX(number) FROM triago_descents WHERE request_id = ?", [request_id]) or 0)
