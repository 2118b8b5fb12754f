"""A connection to one SQLite board: statements, transactions, and failures put into words."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal

import apsw

from orchestrator.errors import StoreError
from orchestrator.store.database import Column, Database

_BUSY_SECONDS = 60


class SqliteDatabase(Database):
    def __init__(self, path: Path | None, clock: Callable[[], float]) -> None:
        """With no path, the database is in memory."""
        super().__init__(clock)
        self.path = path
        # SQLite would take a file of one byte for a new one, and overwrite it.
        if path and path.is_file() and path.stat().st_size == 1:
            raise self.damaged("file is not a database")
        with self._explained():
            self._connection = apsw.Connection(str(path or ":memory:"))
        self._connection.set_busy_timeout(_BUSY_SECONDS * 1000)
        self._connection.create_scalar_function("has_words", _has_words, 2, deterministic=True)

    def close(self) -> None:
        self._connection.close()

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._explained():
            return self._connection.execute(sql, values).fetchall()

    def copy_from(self, source: "SqliteDatabase") -> None:
        with self._explained(), self._connection.backup("main", source._connection, "main") as backup:
            backup.step()

    def wait_out_outages(self) -> None:
        """A file has none."""

    def outside_changes(self) -> int:
        try:
            return int(self._connection.execute("PRAGMA data_version").get)
        except apsw.Error:
            return -1

    def snapshot(self) -> AbstractContextManager[None]:
        return self._begun("BEGIN")

    def _exclusive(self) -> AbstractContextManager[None]:
        return self._begun("BEGIN IMMEDIATE")

    def columns(self, table: str) -> dict[str, Column]:
        return {
            name: Column("INT" in kind.upper(), kind.upper() == "TEXT", bool(not_null or key), default is not None)
            for _, name, kind, not_null, default, key in self.rows(f"PRAGMA table_info({table})")
            if name != "rowid"
        }

    def tables(self) -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        return [name for (name,) in self.rows(sql)]

    def reserve_id(self, table: str, row_id: int) -> None:
        """SQLite sees to that."""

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


def _has_words(*values: Any) -> bool:
    """SQLite itself folds the case of ASCII letters only."""
    text, words = str(values[0]).casefold(), values[1].split()
    return all(word in text for word in words)
