"""What the store needs of a database: statements with `?` for their values, transactions and JSON columns."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.errors import StoreError


@dataclass(frozen=True)
class Column:
    is_integer: bool
    is_text: bool
    not_null: bool
    has_default: bool


class BoardFileError(StoreError):
    """One board's file cannot be used. Unlike the failure of a server, this says nothing about the other boards."""


class Database(ABC):
    # Whether processes on other hosts may use the same board.
    spans_hosts: bool

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._writing = False
        # The ids of the tasks that the open transaction has changed. `before_commit` is given them.
        self.touched: set[str] = set()
        self.before_commit: Callable[[set[str]], None] = lambda _: None

    @abstractmethod
    def close(self) -> None: ...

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

    def now(self) -> int:
        return int(self.clock())

    def value(self, sql: str, values: Sequence[Any] = ()) -> Any:
        rows = self.rows(sql, values)
        return rows[0][0] if rows else None

    def write(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        if not self._writing:
            raise RuntimeError("A write must share a transaction with its event.")
        return self.rows(sql, values)

    def insert(self, table: str, **values: Any) -> None:
        self.write(_insertion(table, values), list(values.values()))

    def insert_numbered(self, table: str, **values: Any) -> int:
        return int(self.write(f"{_insertion(table, values)} RETURNING id", list(values.values()))[0][0])

    def update(self, table: str, row_id: str | int | None, **changes: Any) -> None:
        assignments = ", ".join(f"{column} = ?" for column in changes)
        self.write(f"UPDATE {table} SET {assignments} WHERE id = ?", [*changes.values(), row_id])

    def upsert(self, table: str, key: str, **values: Any) -> None:
        changes = ", ".join(f"{column} = excluded.{column}" for column in values if column != key)
        self.write(f"{_insertion(table, values)} ON CONFLICT ({key}) DO UPDATE SET {changes}", list(values.values()))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Inside another transaction it joins that one, so that operations compose."""
        if self._writing:
            yield
            return
        with self._exclusive():
            self._writing = True
            try:
                yield
                if self.touched:
                    self.before_commit(self.touched)
            finally:
                self._writing = False
                self.touched = set()


def _insertion(table: str, values: dict[str, Any]) -> str:
    return f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"


def to_column(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def from_column(text: str | None) -> Any:
    """The parsed value. Another program may have stored text that is not JSON, which is returned as it is."""
    try:
        return None if text is None else json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return text
