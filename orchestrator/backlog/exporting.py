"""Takes a board out: as JSON with every table, as CSV with a row for each task, or onto a PostgreSQL server."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orchestrator import processes
from orchestrator.board.board import Board, details_file, own_rules
from orchestrator.board.runs import end_run, reclaimed
from orchestrator.board.situation import gateway_dispatches
from orchestrator.domain.problem import Conflict, InvalidInput, Remedy
from orchestrator.domain.task import Role, Task
from orchestrator.home import DATABASE_URL, DATABASE_URL_FILE, Home
from orchestrator.locks import is_held
from orchestrator.store.hermes_versions import WORKER_FINGERPRINT
from orchestrator.store.log_file import abridged
from orchestrator.store.schema import VERSION
from orchestrator.store.store import Copied, Store
from orchestrator.store.tables import TABLES, Row
from orchestrator.store.tasks import TaskFilter
from orchestrator.store.values import Reading, reading_of
from profiles.yaml_file import replacing

EXPORT_FORMAT = "triago"

_JSON = json.JSONEncoder(ensure_ascii=False)
_CSV_COLUMNS = (
    "id title body status assignee priority tenant tags waits_for part_of created_at completed_at result comments role"
)
# Text that a spreadsheet would read as a formula, a number or a date. Leading apostrophes are part of the match, so
# that text such as '=1 is escaped too, and `unescape_cell` can restore it exactly.
_NOT_TEXT = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|\.?\d[\d .,/:%eE+-]*\Z)")


def export_text(store: Store, format: str) -> Iterator[str]:
    return _csv_lines(store) if format == "csv" else _json_lines(store)


def export_file(board: Board, path: Path, format: str) -> int:
    """Write an export, and return the number of tasks.

    An existing file is replaced only once the new one is complete.
    """
    if path.resolve() in {Path(f"{board.path.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")}:
        raise InvalidInput(f"{path} is the board itself. Choose another file.")
    if not path.parent.is_dir():
        raise InvalidInput(f"There is no folder {path.parent}.")
    # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
    encoding = "utf-8-sig" if format == "csv" else "utf-8"
    # A pipe or a device cannot be replaced.
    is_stream = path.exists() and not path.is_file()
    with (
        board.read() as store,
        path.open("w", encoding=encoding, newline="") if is_stream else replacing(path.resolve(), encoding) as file,
    ):
        file.writelines(export_text(store, format))
        return sum(store.tasks.count_by_status().values())


def _json_lines(store: Store) -> Iterator[str]:
    """Every table as a list of rows. Each row has its own line, so that two exports can be compared with diff."""
    yield f'{{"format": "{EXPORT_FORMAT}", "version": {VERSION}, '
    if extra := store.imports.tables.extra_definitions():
        yield f'"extra_columns": {_JSON.encode(extra)}, '
    yield '"tables": {'
    for table in TABLES:
        yield f'{"," if table != TABLES[0] else ""}\n"{table}": ['
        tables = store.imports.tables
        readings = {name: reading_of(table, name, one.sql_type) for name, one in tables.columns(table).items()}
        # The combinations of types, one for each column, that need no conversion.
        well_formed: set[tuple[type, ...]] = set()
        for number, row in enumerate(tables.rows(table)):
            if (kinds := tuple(map(type, row.values()))) not in well_formed:
                if float not in kinds and all(map(Reading.accepts, readings.values(), kinds)):
                    well_formed.add(kinds)
                row = {name: _restorable(name, value, readings[name]) for name, value in row.items()}
            text = _JSON.encode(without_claim(table, row))
            yield f"{',' if number else ''}\n  {text}"
        yield "]"
    yield "\n}}\n"


def without_claim(table: str, row: Row) -> Row:
    """Clear a row's claim and process id, which mean nothing on another machine."""
    if table == "tasks" or (table == "task_runs" and row.get("ended_at") is None):
        row.update(dict.fromkeys(row.keys() & {"claim_lock", "claim_expires", "worker_pid", WORKER_FINGERPRINT}))
    return row


def _restorable(name: str, value: Any, reading: Reading) -> Any:
    """A value in a form that a restore accepts. One that does not fit its column keeps its bytes, as {"hex": ...}."""
    if isinstance(value, float) and math.isfinite(value) and abs(value) < 2**63 and reading.kind is not str:
        return value
    shown = reading(value)
    if value is None or (reading.accepts(type(value)) and not isinstance(value, float)):
        return shown
    stored = value if isinstance(value, bytes) else str(value).encode()
    # A restore matches rows by their ids, so those are written as they are shown.
    if name.endswith("id") or (isinstance(shown, str) and shown.encode() == stored):
        return shown
    return {"hex": stored.hex()}


def _csv_lines(store: Store) -> Iterator[str]:
    yield _csv_line(_CSV_COLUMNS.split())
    for task in store.tasks.each(TaskFilter(include_archived=True, sort="created")):
        yield _csv_line(_csv_cells(store, task))


def _csv_cells(store: Store, task: Task) -> list[object]:
    root, comments = store.parts.root(task.id), store.comments.of(task.id)
    # The comments share one cell, so a row has one role.
    roles = [store.authors.of(task).least_trusted.role, *(one.role for one in comments if one.role.is_marked)]
    roles += [Role.DERIVED] if task.result and store.authors.marked_among([task.id]) else []
    return [
        *(escape_cell(str(text or "")) for text in (task.id, task.title, task.body, task.status, task.assignee)),
        task.priority,
        escape_cell(task.tenant or ""),
        # One tag on each line, since a tag may contain a comma.
        escape_cell("\n".join(store.tasks.tags(task.id))),
        escape_cell(", ".join(other.id for other in store.links.prerequisites(task.id))),
        escape_cell(root.id if root else ""),
        _csv_time(task.created_at),
        _csv_time(task.completed_at),
        escape_cell(task.result or ""),
        escape_cell("\n\n".join(f"{comment.author}: {comment.body}" for comment in comments)),
        Role.OUTSIDER if Role.OUTSIDER in roles else roles[-1],
    ]


def _csv_time(seconds: int | None) -> str:
    try:
        return "" if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()
    except (TypeError, ValueError, OverflowError, OSError):
        return escape_cell(str(seconds))


def _csv_line(cells: Sequence[object]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()


def escape_cell(text: str) -> str:
    """Prefix an apostrophe where needed, so that a spreadsheet treats the cell as text."""
    return f"'{text}" if _NOT_TEXT.match(text) else text


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.match(cell) else cell


# How much of a log's start, and of its end, is copied. Another program may have let the file grow without limit.
_LOG_END_BYTES = 4 * 1024 * 1024


def in_files(home: Home) -> Home:
    """The same home with its PostgreSQL setting removed, so that its boards are the SQLite files."""
    return replace(home, environ={**home.environ, DATABASE_URL: "", DATABASE_URL_FILE: ""})


def migrate(home: Home, slug: str) -> tuple[Copied, list[str]]:
    """Copy a board to the PostgreSQL server. The file is left as it is, so unsetting the variable switches back.

    Also returns the ids of the tasks with malformed values, which the server gets as they are shown.
    """
    source = Board.named(in_files(home), slug)
    target = Board(home, source.slug, source.path)

    malformed: list[str] = []

    def inspect(store: Store) -> None:
        # Anything written to the file after the copy would be missing from the server.
        has_daemon = any(is_held(lock, by_sharers=True) for lock in (home.daemon_lock, home.old_daemon_lock))
        if has_daemon or gateway_dispatches(source.home):
            raise Conflict("A daemon or a Hermes gateway is running on the file. Stop it first.")
        pids = {task.id: task.worker_pid for task in store.queue.running() if task.worker_pid}
        pids |= {worker.task_id: worker.pid for worker in store.workers.all()}
        if busy := [task_id for task_id, pid in pids.items() if processes.fingerprint(pid)]:
            raise Conflict(
                f"Workers are still running {', '.join(busy)}. Wait for them.",
                *(Remedy("reclaim", (one,), purpose="Or") for one in busy),
            )
        malformed.extend(dict.fromkeys(value.task_id for value in store.malformed.all()))

    copied = target.storage.copy_from(source.path, inspect, lambda store: _adapt_to_server(source, store))
    if (details := source.backend.read(details_file(source))) is not None:
        target.backend.write(details_file(target), details.decode("utf-8-sig"))
    if rules := own_rules(source):
        target.backend.write(target.house_rule_files[-1], rules)
    return copied, malformed


def _adapt_to_server(source: Board, store: Store) -> None:
    """Adjust the copied board for a server, which has several hosts and no Hermes.

    Tasks hidden from Hermes are shown again, and tasks whose worker has ended are requeued. Each workspace is marked
    with its host, and logs are copied into the database.
    """
    for task_id in store.hidden.candidates():
        store.hidden.reveal(task_id)
    for task in store.queue.running():
        if task.worker_pid:
            end_run(store, task, reclaimed(task, "its worker had ended"))
    for task_id in store.runs.tasks_with_any():
        store.workspaces.update(task_id, host=source.home.host)
        if (log := source.log(task_id)).is_file():
            with log.open("rb") as file:
                store.logs.add(task_id, 0, 0, abridged(file.fileno(), _LOG_END_BYTES, _LOG_END_BYTES), 0)
