"""Reads a value as the type of its column, and finds and mends those that another program stored wrongly.

SQLite lets another program store anything anywhere: Latin-1 or a BLOB as a title, or a date as a number. The rest of
Triago is given text for a text column and a whole number for a number column. Reading changes nothing in the file.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from orchestrator.domain.records import frozen
from orchestrator.store.database import Database, from_column, marks, to_column
from orchestrator.store.schema import CORE_TABLES, SERIAL

# That one of these is set says that a task or a run has ended, or that a claim can expire. So they never become NULL.
_TELLING_TIMES = ("completed_at", "ended_at", "claim_expires")


@frozen
class Reading:
    # The type that a well-formed value has. None if the column may hold any type but bytes.
    kind: type | None
    # What stands in for a value that is missing or unreadable. None if the column may be NULL.
    default: str | int | None = None
    is_time: bool = False
    keeps_null: bool = True

    def __call__(self, value: Any) -> Any:
        if value is None:
            return None if self.keeps_null else self.default
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if self.kind is int and not isinstance(value, int):
            number = _whole_number(value, float)
            if number is None and self.is_time:
                number = _whole_number(value, _seconds)
            return self.default if number is None else number
        return str(value) if self.kind is str else value

    def accepts(self, kind: type) -> bool:
        """Whether values of this type are read as they are."""
        if kind is type(None):
            return self.keeps_null
        return kind is self.kind if self.kind else kind is not bytes


@lru_cache(maxsize=1024)
def reading_of(table: str | None, column: str | None, declared: str | None = None) -> Reading:
    """How to read a column. `declared` is its SQL type, which is used if it is not one of Hermes's columns."""
    core = CORE_TABLES.get(table or "", {}).get(column or "")
    definition = core or (declared or "").upper()
    is_required = "NOT NULL" in definition or "PRIMARY KEY" in definition
    if definition.startswith("TEXT"):
        default = definition.partition("DEFAULT ")[2].strip("'")
        return Reading(str, default if is_required else None, keeps_null=not is_required)
    # Only the program that added a column to a core table knows what belongs there, whatever type it declared.
    if definition.startswith("INTEGER") and (core or table not in CORE_TABLES):
        has_zero = is_required or "DEFAULT 0" in definition or column in _TELLING_TIMES
        is_time = (column or "").endswith(("_at", "_expires"))
        return Reading(int, 0 if has_zero else None, is_time, keeps_null=not is_required)
    return Reading(None)


def for_postgres(table: str, column: str, value: Any, declared: str | None) -> Any:
    """The value as it is shown, since PostgreSQL stores nothing else. Its text cannot hold a NUL either."""
    shown = reading_of(table, column, declared)(value)
    return shown.replace("\0", "\ufffd") if isinstance(shown, str) else shown


def _whole_number(value: Any, parse: Callable[[Any], float]) -> int | None:
    with suppress(ValueError, TypeError, OverflowError):
        if abs(number := int(parse(value))) < 2**63:
            return number
    return None


def _seconds(text: str) -> float:
    moment = datetime.fromisoformat(text)
    # SQLite's own CURRENT_TIMESTAMP is in UTC, and names no zone.
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


# Finds and mends the values that another program stored in the core tables, and that do not fit their columns. Such a
# value is shown as its column's type. It stays in the file until that very column is written.

_JSON_COLUMNS = {"tasks": "skills", "task_events": "payload", "task_runs": "metadata"}
# The columns that hold a task's id. A row belongs to the task in the first.
_TASK_COLUMNS = dict.fromkeys(CORE_TABLES, ("task_id",)) | {"tasks": ("id",), "task_links": ("child_id", "parent_id")}
# How many rows are checked at once. Their text is in memory together.
_ROWS = 200


@frozen
class MalformedValue:
    task_id: str
    table: str
    column: str
    # A clause, such as "is not UTF-8 text".
    fault: str
    stored: bytes | str | float | None
    # What is shown in its place, and what mending stores.
    replacement: str | int | None
    row: int


class Malformed:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._checks: list[_TableCheck] = []

    def all(self) -> list[MalformedValue]:
        """This reads every core table. Call it inside a transaction."""
        return [value for check in self._table_checks() for value in check.everywhere()]

    def of(self, task_ids: Sequence[str]) -> list[MalformedValue]:
        """The values of a few tasks, found through indexes. A row whose own task id is malformed is missed."""
        checks = self._table_checks() if task_ids else []
        # Attachments are only passed on, and have no index on a board that Triago made.
        return [value for check in checks if check.table != "task_attachments" for value in check.of(task_ids)]

    def columns_of(self, task_id: str) -> set[str]:
        """The malformed columns of the task's own row."""
        return {value.column for value in _TableCheck(self._db, "tasks").of([task_id])}

    def mend(self, value: MalformedValue, replacement: str | int | None) -> None:
        key = "rowid" if value.table == "tasks" or not self._db.enforces_types else "id"
        is_keyed_by_text = "id" not in CORE_TABLES[value.table]
        verb = "UPDATE OR IGNORE" if is_keyed_by_text else "UPDATE"
        sql = f"{verb} {value.table} SET {value.column} = ? WHERE {key} = ? RETURNING 1"
        if not self._db.write(sql, [replacement, value.row]):
            # The link or subscription was there twice. The well-formed one stays.
            self._db.write(f"DELETE FROM {value.table} WHERE {key} = ?", [value.row])

    def _table_checks(self) -> list["_TableCheck"]:
        if not self._checks:
            # PostgreSQL refuses a value of the wrong type, but it does not know which text should be JSON.
            tables = _JSON_COLUMNS if self._db.enforces_types else CORE_TABLES
            self._checks = [_TableCheck(self._db, table) for table in tables]
        return self._checks


def names_task(value: MalformedValue, task_id: str) -> bool:
    """Whether the value is this task's id, in the task's own row or in a row that refers to it."""
    return value.column in _TASK_COLUMNS[value.table] and value.replacement == task_id


class _TableCheck:
    """Checks a table in two steps: SQL sifts many rows at once, and Python then looks at each row of a doubtful lot."""

    def __init__(self, db: Database, table: str) -> None:
        self._db, self.table = db, table
        self._owner, self._json = _TASK_COLUMNS[table][0], _JSON_COLUMNS.get(table)
        self._key = "id" if db.enforces_types and table != "tasks" else "rowid"
        if db.enforces_types:
            self._readings = {name: reading_of(table, name) for name in (self._owner, _JSON_COLUMNS[table])}
            return
        readings = {name: reading_of(table, name) for name, kind in CORE_TABLES[table].items() if kind != SERIAL}
        columns = db.columns(table)
        # A column that is declared as another type converts whatever is written, so its numbers cannot be mended.
        self._readings = {name: one for name, one in readings.items() if one.kind is str or columns[name].is_integer}
        texts = [name for name, reading in self._readings.items() if reading.kind is str]
        # A BLOB sorts after all text, and only a whole number is unchanged by `| 0`. These are faster than typeof().
        doubts = [f"{name} >= X''" if name in texts else f"{name} <> {name} | 0" for name in self._readings]
        nullable = [name for name in self._readings if not columns[name].not_null or name == "id"]
        doubts += [f"{name} IS NULL" for name in nullable if not self._readings[name].keeps_null]
        if self._json:
            doubts.append(f"NOT json_valid({self._json})")
        if table == "tasks":
            doubts.append("skills NOT LIKE '[%' AND skills <> 'null'")
        # Joining the text lets one call of Python's decoder check all of it.
        joined = ", ".join(f"group_concat({name})" for name in texts)
        self._sift = f"SELECT COUNT(*) FILTER (WHERE {' OR '.join(doubts)}), {joined} FROM {table}"

    def everywhere(self) -> Iterator[MalformedValue]:
        if self._db.enforces_types:
            yield from self._where("TRUE", [])
            return
        start = self._db.value(f"SELECT MIN(rowid) FROM {self.table}")
        while start is not None:
            yield from self._where("rowid BETWEEN ? AND ?", [start, min(start + _ROWS - 1, 2**63 - 1)])
            following = f"SELECT MIN(rowid) FROM {self.table} WHERE rowid >= ? + {_ROWS}"
            start = self._db.value(following, [start])

    def of(self, task_ids: Sequence[str]) -> Iterator[MalformedValue]:
        return self._where(f"{self._owner} IN ({marks(task_ids)})", task_ids)

    def _where(self, condition: str, values: Sequence[Any]) -> Iterator[MalformedValue]:
        select = f"SELECT {self._key}, {', '.join(self._readings)} FROM {self.table} WHERE {condition}"
        if self._db.enforces_types:
            # Before version 16, PostgreSQL cannot test for JSON. So only text that does not look like it is read.
            unlike = "IS NOT NULL" if self.table == "tasks" else """NOT LIKE '{"%}'"""
            rows = self._db.rows(f"{select} AND {self._json} {unlike}", values)
        else:
            ((doubtful, *texts),) = self._db.stored_rows(f"{self._sift} WHERE {condition}", values)
            is_sound = not doubtful and bytes not in map(type, texts)
            rows = [] if is_sound else list(self._db.stored_rows(select, values))
        for number, *stored in rows:
            row = dict(zip(self._readings, stored, strict=True))
            task_id = self._readings[self._owner](row[self._owner])
            for name, value in row.items():
                if found := self._fault(name, value):
                    yield MalformedValue(task_id, self.table, name, found[0], value, found[1], number)

    def _fault(self, name: str, value: Any) -> tuple[str, Any] | None:
        """What is wrong with the value, and its replacement."""
        reading = self._readings[name]
        shown = reading(value)
        if name == self._json and shown is not None:
            if name == "skills" and not isinstance(from_column(shown), list | None):
                return "is not a JSON list", None
            if not _is_json(shown):
                return "is not JSON", to_column(shown)
        if value is None:
            return None if reading.keeps_null else ("is missing", shown)
        if reading.kind is int:
            return None if isinstance(value, int) else ("is not a whole number", shown)
        if isinstance(value, bytes):
            return "is stored as a BLOB" if shown.encode() == value else "is not UTF-8 text", shown
        return None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
