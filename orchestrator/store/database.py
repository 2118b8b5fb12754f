"""What the store needs of a database: statements with `?` for their values, and transactions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Column:
    is_integer: bool
    is_text: bool
    not_null: bool
    has_default: bool


class Database(ABC):
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._writing = False
        # The tasks that the open transaction has changed, and what is to follow from that before it commits.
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
        """Reads that all see the same moment."""

    @abstractmethod
    def _exclusive(self) -> AbstractContextManager[None]:
        """A transaction during which nobody else writes to this board."""

    @abstractmethod
    def check(self, how: Literal["quick_check", "integrity_check"]) -> None: ...

    @abstractmethod
    def reserve_id(self, table: str, row_id: int) -> None:
        """A row was given its id by hand, and later rows must get higher ones."""

    @abstractmethod
    def wait_out_outages(self) -> None:
        """What is written from now on is worth waiting for, if a server is away."""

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
