"""A connection to one SQLite board: statements, transactions, and failures put into words."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import apsw

from orchestrator.errors import StoreError

_BUSY_SECONDS = 60


class Database:
    def __init__(self, path: Path | None, clock: Callable[[], float]) -> None:
        """With no path, the database is in memory."""
        self.path = path
        self.clock = clock
        self._writing = False
        # The tasks that the open transaction has changed, and what is to follow from that before it commits.
        self.touched: set[str] = set()
        self.before_commit: Callable[[set[str]], None] = lambda _: None
        # SQLite would take a file of one byte for a new one, and overwrite it.
        if path and path.is_file() and path.stat().st_size == 1:
            raise self.damaged("file is not a database")
        with self._explained():
            self._connection = apsw.Connection(str(path or ":memory:"))
        self._connection.set_busy_timeout(_BUSY_SECONDS * 1000)
        self._connection.create_scalar_function("has_words", _has_words, 2, deterministic=True)

    def close(self) -> None:
        self._connection.close()

    def now(self) -> int:
        return int(self.clock())

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._explained():
            return self._connection.execute(sql, values).fetchall()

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

    def copy_from(self, source: "Database") -> None:
        with self._explained(), self._connection.backup("main", source._connection, "main") as backup:
            backup.step()

    def outside_changes(self) -> int:
        """A number that moves when any other connection commits. It is cheap enough to poll."""
        try:
            return int(self._connection.execute("PRAGMA data_version").get)
        except apsw.Error:
            return -1

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Inside another transaction it joins that one, so that operations compose."""
        if self._writing:
            yield
            return
        with self._begun("BEGIN IMMEDIATE"):
            self._writing = True
            try:
                yield
                if self.touched:
                    self.before_commit(self.touched)
            finally:
                self._writing = False
                self.touched = set()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads that all see the same moment."""
        with self._begun("BEGIN"):
            yield

    def use_wal(self) -> None:
        # Changing the journal mode does not wait for other connections as statements do.
        deadline = time.monotonic() + _BUSY_SECONDS
        with self._explained():
            while True:
                try:
                    self._connection.execute("PRAGMA journal_mode = WAL").fetchall()
                    return
                except apsw.BusyError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    def check(self, how: Literal["quick_check", "integrity_check"]) -> None:
        if (verdict := self.value(f"PRAGMA {how}(1)")) != "ok":
            raise self.damaged(" ".join(verdict.split()))

    def damaged(self, detail: str) -> StoreError:
        return StoreError(
            f"The board file {self.path} is damaged or is not a board ({detail}). It was left as it is. "
            "Restore it from a backup, or move it aside to start a new board."
        )

    @contextmanager
    def _begun(self, statement: str) -> Iterator[None]:
        self.rows(statement)
        try:
            yield
            self.rows("COMMIT")
        finally:
            if self._connection.in_transaction:
                self.rows("ROLLBACK")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (apsw.CorruptError, apsw.NotADBError) as error:
            raise self.damaged(str(error)) from None
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 30) : error.end + 30]
            raise StoreError(f"Another program wrote text that is not UTF-8 to {self.path}: {near!r}.") from None
        except apsw.BusyError:
            raise StoreError(f"Another program kept {self.path} locked for {_BUSY_SECONDS} s. Try again.") from None
        except apsw.Error as error:
            raise StoreError(f"Cannot use the board file {self.path}: {error}.") from None


def _insertion(table: str, values: dict[str, Any]) -> str:
    return f"INSERT INTO {table} ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"


def _has_words(*values: Any) -> bool:
    """SQLite itself folds the case of ASCII letters only."""
    text, words = str(values[0]).casefold(), values[1].split()
    return all(word in text for word in words)
