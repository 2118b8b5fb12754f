"""What the store needs of a database: statements with `?` for their values, transactions and JSON columns."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from orchestrator.domain.problem import StoreError
from orchestrator.domain.records import frozen
from orchestrator.limits import MAX_METADATA_LEVELS, is_deeper

if TYPE_CHECKING:
    from orchestrator.store.search import Search
    from orchestrator.store.search_index import Index

Record = TypeVar("Record")

_BATCH = 500
# A database fetches and sorts every row of a list. With more rows than this, it is quicker to follow the query's own
# index, test each row, and stop when the page is full.
MOST_LOOKED_UP = 2000
# Leaves room for the levels that an event adds around metadata, and stays within what pydantic can serialise.
_MAX_JSON_LEVELS = 2 * MAX_METADATA_LEVELS
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = "[\ud800-\udfff]"
_JSON = json.JSONDecoder(parse_constant=lambda _: None)


@frozen
class Column:
    is_integer: bool
    is_text: bool
    not_null: bool
    # The SQL of its default value, and its type in upper case, both as the database writes them.
    default: str | None
    declared: str

    @property
    def has_default(self) -> bool:
        return self.default is not None

    @property
    def sql_type(self) -> str | None:
        return "INTEGER" if self.is_integer else "TEXT" if self.is_text else None


class BoardFileError(StoreError):
    """One board's file cannot be used. Unlike the failure of a server, this says nothing about the other boards."""


class DamagedFile(BoardFileError):
    """SQLite cannot make sense of a file."""


class NewerFormat(StoreError):
    """A newer Triago has written to this board."""


class NewerFile(NewerFormat, BoardFileError):
    """The same, where the board is a file."""


class Database(ABC):
    # Whether processes on other hosts may use the same board.
    spans_hosts: bool
    # Whether the database refuses a value that is not of its column's type. SQLite does not: see values.py.
    enforces_types = True

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._writing = False
        # The ids of the tasks that the open transaction has changed. `before_commit` is given them.
        self.touched: set[str] = set()
        self.before_commit: Callable[[set[str]], None] = lambda _: None
        # Raises NewerFormat. A connection may be open for days, and a newer Triago may upgrade the board meanwhile.
        self.check_format: Callable[[], object] = lambda: None
        self._search: Search | None = None

    @property
    def search(self) -> "Search":
        if self._search is None:
            # Most commands never search, and need not import this.
            from orchestrator.store.search import Search

            self._search = Search(self)
        return self._search

    def close(self) -> None:
        if self._search:
            self._search.close()

    @abstractmethod
    def stored_index(self) -> "Index | None":
        """The full-text index that is kept between commands. None if this board has no place for one."""

    @abstractmethod
    def has_stored_index(self) -> bool: ...

    @abstractmethod
    def delete_stored_index(self) -> None: ...

    @abstractmethod
    def highest_id_ever(self, table: str) -> int:
        """The last id that was given to a row of the table, or 0 if that is not known."""

    @abstractmethod
    def is_among(self, column: str, numbers: Sequence[int]) -> tuple[str, Any]:
        """A condition that the column has one of these numbers, however many they are, and the condition's value."""

    @abstractmethod
    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def columns(self, table: str) -> dict[str, Column]: ...

    @abstractmethod
    def outside_changes(self) -> int:
        """A number that moves when any other connection commits. It is cheap enough to poll."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """A transaction in which every read sees the board as it was at one moment."""

    @abstractmethod
    def _exclusive(self) -> AbstractContextManager[None]:
        """A transaction during which nobody else writes to this board."""

    @abstractmethod
    def check(self, how: Literal["quick_check", "integrity_check"]) -> None: ...

    @abstractmethod
    def reserve_id(self, table: str, row_id: int) -> None:
        """Note that a row is inserted with its own id, so that later rows are given higher ones."""

    @abstractmethod
    def wait_out_outages(self) -> None:
        """From now on, wait for a server that is down instead of failing at once."""

    @abstractmethod
    def enqueue(self, runner: str, run_id: int) -> None:
        """Queue a run for a runner, inside the open transaction."""

    def stored_rows(self, sql: str, values: Sequence[Any] = ()) -> Iterator[Any]:
        """The rows of a query exactly as they are stored, a few at a time. Call it inside a transaction."""
        cursor = f"cursor_{os.urandom(8).hex()}"
        self.rows(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", values)
        while batch := self.rows(f"FETCH {_BATCH} FROM {cursor}"):
            yield from batch
        self.rows(f"CLOSE {cursor}")

    def is_text(self, *columns: str) -> str:
        """A condition that these columns hold well-formed text. Only then can a row be found again by their values."""
        return "TRUE"

    def now(self) -> int:
        return int(self.clock())

    def value(self, sql: str, values: Sequence[Any] = ()) -> Any:
        rows = self.rows(sql, values)
        return rows[0][0] if rows else None

    def column(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """The values of a query that selects one column."""
        return [value for (value,) in self.rows(sql, values)]

    def records(self, kind: type[Record], source: str, *values: Any) -> list[Record]:
        """Rows as a dataclass whose fields are named after the columns. `source` is all that follows FROM."""
        names, flags = _layout(kind)  # type: ignore[arg-type]
        rows = self.rows(f"SELECT {names} FROM {source}", values)
        if flags:
            rows = [[bool(value) if at in flags else value for at, value in enumerate(row)] for row in rows]
        return [kind(*row) for row in rows]

    def record(self, kind: type[Record], source: str, *values: Any) -> Record | None:
        return next(iter(self.records(kind, source, *values)), None)

    def write(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        if not self._writing:
            raise RuntimeError("A write must share a transaction with its event.")
        return self.rows(sql, values)

    def insert(self, table: str, **values: Any) -> None:
        self.write(_insertion(table, *values), list(values.values()))

    def insert_numbered(self, table: str, **values: Any) -> int:
        return int(self.write(f"{_insertion(table, *values)} RETURNING id", list(values.values()))[0][0])

    def update(self, table: str, row_id: str | int | None, **changes: Any) -> None:
        assignments = ", ".join(f"{column} = ?" for column in changes)
        self.write(f"UPDATE {table} SET {assignments} WHERE id = ?", [*changes.values(), row_id])

    def upsert(self, table: str, key: str, **values: Any) -> None:
        changes = ", ".join(f"{column} = excluded.{column}" for column in values if column != key)
        # A flag is stored as a number, which PostgreSQL does not take a boolean for.
        stored = [int(value) if isinstance(value, bool) else value for value in values.values()]
        self.write(f"{_insertion(table, *values)} ON CONFLICT ({key}) DO UPDATE SET {changes}", stored)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Inside another transaction it joins that one, so that operations compose."""
        if self._writing:
            yield
            return
        with self._exclusive():
            self.check_format()
            self._writing = True
            try:
                yield
                if self.touched:
                    self.before_commit(self.touched)
            finally:
                self._writing = False
                self.touched = set()


class Statements:
    """The statements on one table, or on a few that belong together."""

    def __init__(self, db: Database) -> None:
        self._db = db


@cache
def _layout(kind: Any) -> tuple[str, set[int]]:
    """A dataclass's columns, and the positions of those that are flags."""
    columns = fields(kind)
    return ", ".join(one.name for one in columns), {at for at, one in enumerate(columns) if one.type is bool}


@lru_cache(maxsize=256)
def _insertion(table: str, *columns: str) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(columns)})"


def to_column(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def from_column(text: str | None) -> Any:
    """The parsed value. Another program may have stored text that is not JSON, which is returned as it is."""
    if text is None:
        return None
    try:
        value = _JSON.decode(text)
        if _ESCAPED_SURROGATE.search(text):
            # Python writes a byte that it could not decode as half a surrogate pair, which UTF-8 cannot hold.
            value = _JSON.decode(re.sub(_SURROGATE, "\ufffd", json.dumps(value, ensure_ascii=False)))
    except (ValueError, TypeError, RecursionError):
        return text
    may_be_deep = text.count("[") + text.count("{") > _MAX_JSON_LEVELS
    return text if may_be_deep and is_deeper(value, _MAX_JSON_LEVELS) else value


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def marks(values: Sequence[Any]) -> str:
    """One `?` for each value."""
    return ", ".join("?" * len(values))


def batches(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The values in pieces that are small enough for one statement."""
    return (values[start : start + _BATCH] for start in range(0, len(values), _BATCH))
