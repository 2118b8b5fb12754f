"""Reads a value as the type of its column.

SQLite lets another program store anything anywhere: Latin-1 or a BLOB as a title, or a date as a number. The rest of
Triago is given text for a text column and a whole number for a number column. Reading changes nothing in the file.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from orchestrator.store.schema import CORE_TABLES

# That one of these is set says that a task or a run has ended, or that a claim can expire. So they never become NULL.
_TELLING_TIMES = ("completed_at", "ended_at", "claim_expires")


@dataclass(frozen=True)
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
