"""Exports a board, either as JSON with every table or as CSV with one row for each task."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from orchestrator.board.board import Board
from orchestrator.domain.problem import InvalidInput
from orchestrator.domain.task import Task
from orchestrator.store.extra_columns import WORKER_FINGERPRINT
from orchestrator.store.schema import VERSION
from orchestrator.store.store import Store
from orchestrator.store.tables import TABLES, Row
from orchestrator.store.tasks import TaskFilter
from orchestrator.store.values import Reading, reading_of
from profiles.yaml_file import replacing

EXPORT_FORMAT = "triago"

_JSON = json.JSONEncoder(ensure_ascii=False)
_CSV_COLUMNS = (
    "id title body status assignee priority tenant tags waits_for part_of created_at completed_at result comments"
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
    root = store.parts.root(task.id)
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
        escape_cell("\n\n".join(f"{comment.author}: {comment.body}" for comment in store.comments.of(task.id))),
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
