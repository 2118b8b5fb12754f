"""Restores a JSON export onto a board.

The file is checked first. Its rows then get ids that are free on this board, and are copied table by table. A task that
is already on the board stays as it is.
"""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from orchestrator.backlog.exporting import EXPORT_FORMAT, without_claim
from orchestrator.backlog.item import Added, Options, Report, check_count, located
from orchestrator.backlog.links import add_links, first_cycle, links_to_add
from orchestrator.board.dependencies import settle
from orchestrator.board.holds import hold
from orchestrator.board.runs import RunEnd, end_run
from orchestrator.domain.problem import InvalidInput, Remedy
from orchestrator.domain.pull import PullRequestState
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Status
from orchestrator.store.database import Column, from_column, to_column
from orchestrator.store.hermes_versions import can_add
from orchestrator.store.schema import CORE_TABLES, VERSION
from orchestrator.store.sqlite import in_memory
from orchestrator.store.store import Store
from orchestrator.store.tables import TABLES, Row
from orchestrator.store.values import reading_of

_SURROGATE = re.compile("[\ud800-\udfff]")

# Maps a column, or a key inside a JSON column, to the table whose rows it refers to.
REFERENCES = {
    "run_id": "task_runs",
    "current_run_id": "task_runs",
    "event_id": "task_events",
    "last_event_id": "task_events",
    "last_ping_event_id": "task_events",
    "comment_id": "task_comments",
    "plan_id": "triago_plans",
    "call_id": "triago_calls",
    "revision_id": "triago_revisions",
}
JSON_COLUMNS = ("payload", "replaced")
_TASK_COLUMNS = ("task_id", "root_id", "parent_id", "child_id", "by_task", "request_id", "budget_of", "lacks_work_of")

# These references are kept even if their row is not copied. A subscription's cursor may point at any event, and a task
# is written before its runs.
_UNCHECKED_REFERENCES = ("last_event_id", "last_ping_event_id", "current_run_id")
_MOST_EXTRA_COLUMNS = 100


def is_export(document: Any) -> bool:
    return isinstance(document, dict) and document.get("format") == EXPORT_FORMAT


class Export:
    """The tables of a JSON export. Creating one checks their overall shape."""

    def __init__(self, document: Any) -> None:
        if not is_export(document) or not isinstance(document.get("tables"), dict):
            raise InvalidInput("This is not a file that Triago exported: it has no tables.")
        if not isinstance(version := document.get("version"), int):
            raise InvalidInput(f"The export's version is {version!r}, which is not a whole number.")
        if version > VERSION:
            raise InvalidInput(f"A newer Triago wrote this export (format {version}). Upgrade Triago to import it.")
        self.version = version
        self.tables: dict[str, list[Row]] = {table: [] for table in TABLES} | document["tables"]
        for table, rows in self.tables.items():
            if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
                raise InvalidInput(f"The export's table {table} is not a list of rows.")
            if rows and table not in TABLES:
                raise InvalidInput(f"The export has a table that Triago does not import: {table}.")
        check_count(len(self.tables["tasks"]))
        self.extra_columns = _extra_columns(document.get("extra_columns", {}))

    def check_against(self, store: Store) -> None:
        """Check each row against the store's columns.

        The size limits for new cards do not apply, because anything that was on a board must be restorable.
        """
        for table in TABLES:
            columns, ids = store.imports.tables.columns(table), set()
            required = [name for name, column in columns.items() if column.not_null and not column.has_default]
            for number, row in enumerate(self.tables[table], 1):
                with located(f"row {number} of {table}"):
                    for name, value in row.items():
                        if value is not None:
                            row[name] = _checked(name, value, columns.get(name))
                    if missing := [name for name in required if row.get(name) is None]:
                        raise InvalidInput(f"It has no {missing[0]}.")
                    if "id" in columns and row["id"] in ids:
                        raise InvalidInput(f"An earlier row has the id {row['id']} too.")
                    ids.add(row.get("id"))
        if cycle := first_cycle((row["parent_id"], row["child_id"]) for row in self.tables["task_links"]):
            raise InvalidInput(f"The export's links form a cycle: {' waits for '.join(cycle[:10])}.")


def _extra_columns(written: Any) -> list[tuple[str, str, str]]:
    """(table, name, definition) of each column that a newer Hermes added, and that is safe to add here."""
    if not isinstance(written, dict) or not all(isinstance(columns, dict) for columns in written.values()):
        raise InvalidInput("The export's extra_columns is not an object with the columns of each table.")
    found = [
        (table, name, definition)
        for table, known in CORE_TABLES.items()
        for name, definition in written.get(table, {}).items()
        if name not in known and can_add(name, definition)
    ]
    if len(found) > _MOST_EXTRA_COLUMNS:
        raise InvalidInput(f"The export has {len(found):,} extra columns, and the limit is {_MOST_EXTRA_COLUMNS}.")
    return found


def _checked(name: str, value: Any, column: Column | None) -> Any:
    if isinstance(value, str) and not (column and column.is_integer):
        if value.isascii() or not _SURROGATE.search(value):
            return value
    elif isinstance(value, int | float) and not (column and column.is_text):
        # An id needs room, because it is renumbered.
        if abs(value) < 2 ** (62 if name.endswith("id") else 63) and math.isfinite(value):
            return value
    elif isinstance(value, dict) and re.fullmatch(r"([0-9a-f]{2})*", str(value.get("hex"))) and not name.endswith("id"):
        return bytes.fromhex(str(value["hex"]))
    raise InvalidInput(f"Its {name} is not {'a number' if column and column.is_integer else 'UTF-8 text'}.")


class Renumbering:
    """Gives an export's rows ids that are free on this board, and updates every reference to them.

    A task keeps its id unless a different task has it. Numbered rows, such as events, keep their order and are numbered
    after the board's own.
    """

    def __init__(self, store: Store, tasks: list[Row]) -> None:
        self._offsets = {table: store.imports.tables.last_id(table) for table in TABLES}
        self.renamed: dict[str, str] = {}
        self.present: set[str] = set()
        self.new: set[str] = set()
        taken = {row["id"] for row in tasks}
        for row in tasks:
            task_id = row["id"]
            made = tuple(reading_of("tasks", name)(row.get(name)) for name in ("created_at", "created_by"))
            while (other := store.tasks.find(task_id)) and (other.created_at, other.created_by) != made:
                task_id = self.renamed[row["id"]] = _next_id(task_id, made, taken)
            taken.add(task_id)
            (self.present if other else self.new).add(task_id)

    def apply(self, table: str, row: Row) -> None:
        if table == "tasks":
            row["id"] = self.renamed.get(row["id"], row["id"])
        elif isinstance(row.get("id"), int):
            row["id"] += self._offsets[table]
        for name in row.keys() & {*REFERENCES, *_TASK_COLUMNS}:
            row[name] = self._moved(name, row[name])
        for name in JSON_COLUMNS:
            text = reading_of(table, name, "TEXT")(row.get(name))
            if text and (self.renamed or '_id"' in text):
                value = from_column(text)
                if (moved := self._moved(name, value)) != value:
                    row[name] = to_column(moved)

    def _moved(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._moved(key, inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._moved(name, inner) for inner in value]
        if isinstance(value, str):
            return self.renamed.get(value, value)
        return value + self._offsets[REFERENCES[name]] if name in REFERENCES and isinstance(value, int) else value


def _next_id(task_id: str, made: object, taken: set[str]) -> str:
    """Derive a replacement id. It is deterministic, so importing the file again finds the same task."""
    while True:
        task_id = f"t_{hashlib.sha256(json.dumps([task_id, made], default=str).encode()).hexdigest()[:8]}"
        if task_id not in taken:
            return task_id


class Restore:
    def __init__(self, export: Export, options: Options) -> None:
        self._tables, self._extra_columns, self._options = export.tables, export.extra_columns, options
        # Check against an in-memory board, so that a bad file is refused before a real board is created.
        with in_memory() as blank:
            export.check_against(blank)
            self._tables |= blank.imports.tables.backfilled(export.tables, export.version)

    def write(self, store: Store, report: Report) -> None:
        for table, name, definition in self._extra_columns:
            store.imports.tables.make_room(table, name, definition, (row.get(name) for row in self._tables[table]))
        ids = Renumbering(store, self._tables["tasks"])
        for table in TABLES:
            for row in self._tables[table]:
                ids.apply(table, without_claim(table, row))
        known = ids.new | ids.present
        links = [(row["parent_id"], row["child_id"]) for row in self._tables["task_links"]]
        # A link between two tasks that the board already has is skipped, because a person may have removed it.
        links = [link for link in links if known.issuperset(link) and not ids.new.isdisjoint(link)]
        links = links_to_add(store, links, ids.new, report)
        self._copy(store, ids)
        add_links(store, links, ids.new, report)
        self._checks(store, known, report)
        self._keep_unknown_columns(store, ids, report)
        # The board's own tasks may have finished, or been reopened, since the export.
        to_settle = {waiter for prerequisite, waiter in links if prerequisite in ids.present}
        for row in self._tables["tasks"]:
            if row["id"] in ids.new:
                self._finish_task(store, row["id"], row["id"] in to_settle, report)
        report.already_there = len(ids.present)
        for old, new in ids.renamed.items():
            if new in ids.new:
                report.notes.append(f"{old} is now {new}, since another task on this board has its id.")

    def _copy(self, store: Store, ids: Renumbering) -> None:
        tables = store.imports.tables
        rows = {table: list(self._wanted(store, table, ids)) for table in TABLES}
        exported_ids = {new: old for old, new in ids.renamed.items()}
        numbers = {table: {row["id"] for row in rows[table]} for table in set(REFERENCES.values())}
        for table in TABLES:
            columns = tables.columns(table)
            references = [name for name in REFERENCES if name in columns and name not in _UNCHECKED_REFERENCES]
            for row in rows[table]:
                lost = [name for name in references if row.get(name) not in numbers[REFERENCES[name]]]
                # Skip a row that cannot exist without one that was not copied, such as the mark on a comment.
                if any(columns[name].not_null for name in lost):
                    continue
                if table == "tasks" and self._options.tenant:
                    row["tenant"] = self._options.tenant
                if table == "triago_usage":
                    row["restored"] = 1
                if tables.insert(table, row | dict.fromkeys(lost)) and table == "triago_calls":
                    task_id = row.get("task_id")
                    store.calls.mark_restored(row["id"], exported_ids.get(task_id or "", task_id))

    def _wanted(self, store: Store, table: str, ids: Renumbering) -> Iterator[Row]:
        if table in ("task_links", "triago_checks"):
            return
        tables, taskless = store.imports.tables, []
        owner = "id" if table == "tasks" else "task_id"
        for row in self._tables[table]:
            if row.get(owner) in ids.new:
                yield row
            elif row.get(owner) is None or not store.tasks.find(row[owner]):
                taskless.append(row)
        if not taskless or not tables.is_numbered(table):
            yield from (row for row in taskless if row.get(owner) is None)
            return
        # Some rows belong to no task, such as a model call that described a profile. Their content is compared with the
        # board's rows, so that a second import does not duplicate them.
        names = (tables.columns(table).keys() & taskless[0].keys()) - {"id", *REFERENCES, *JSON_COLUMNS}
        readings = {name: reading_of(table, name) for name in names}

        def content_of(row: Row) -> tuple[Any, ...]:
            return tuple(reading(row.get(name)) for name, reading in readings.items())

        here = Counter(map(content_of, tables.rows(table)))
        for row in taskless:
            here[content := content_of(row)] -= 1
            if here[content] < 0:
                yield row

    def _checks(self, store: Store, known: set[str], report: Report) -> None:
        """Restore checks, also for tasks already on the board, so that a second import with --with-checks adds them."""
        for row in self._tables["triago_checks"]:
            if row["task_id"] not in known or store.checks.of(row["task_id"]):
                continue
            if self._options.with_checks:
                store.imports.tables.insert("triago_checks", row)
                store.events.add(row["task_id"], "edited", {"fields": ["check"]})
                report.checks_restored += 1
            else:
                report.checks_left_out += 1

    def _keep_unknown_columns(self, store: Store, ids: Renumbering, report: Report) -> None:
        """A column that the export does not define cannot be added, so its values become comments."""
        kept: set[str] = set()
        for table in TABLES:
            columns = store.imports.tables.columns(table)
            for row in self._tables[table]:
                task_id = row.get("id" if table == "tasks" else "task_id")
                if task_id in ids.new and (unknown := sorted(n for n in row.keys() - columns.keys() if row[n])):
                    text = "\n".join(f"{table}.{name}: {row[name]}" for name in unknown)
                    store.comments.add(task_id, "import", text, is_note=True)
                    kept.update(f"{table}.{name}" for name in unknown)
        if kept:
            report.notes.append(f"Kept as comments, since this board has no such columns: {', '.join(sorted(kept))}.")

    def _finish_task(self, store: Store, task_id: str, to_settle: bool, report: Report) -> None:
        task = store.tasks.get(task_id)
        if task.status == Status.RUNNING:
            task = end_run(
                store, task, RunEnd(RunOutcome.RECLAIMED, "it was exported while running", {"imported": True})
            )
            report.notes.append(f"{task_id} was running, and is {task.status} here, since its worker stayed behind.")
        elif to_settle:
            task = settle(store, task)
        if task.status == Status.TRIAGE:
            store.imports.add(task_id, f"triago:{task_id}")
        if not task.closed and not self._options.plan:
            hold(store, task_id, self._options.author)
        pull = store.pulls.find(task_id) if task.status == Status.DONE and not self._options.plan else None
        # The board that it was exported from may still be following it.
        if pull and pull.number and pull.state != PullRequestState.MERGED:
            hold(store, task_id, self._options.author)
            go_on = Remedy("release", (task_id,), purpose="To have its feedback fixed and answered from here")
            report.notes.append(f"{task_id} has a pull request, and is held. {go_on.advice}")
        if not task.closed and store.holds.has(task_id):
            report.held += 1
        report.tasks.append(Added(task_id, task.title, task.status))
