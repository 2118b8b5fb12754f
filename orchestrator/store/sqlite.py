"""The default store: each board is a SQLite file in the home, which Hermes can open too."""

import codecs
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

import apsw

from orchestrator import locks
from orchestrator.domain.problem import ConfigError, Conflict, InvalidInput
from orchestrator.home import DATABASE_URL, Home
from orchestrator.store.database import MOST_LOOKED_UP, BoardFileError, Column, DamagedFile, Database, NewerFile
from orchestrator.store.hermes_versions import emulate_core_tables, needs_new_ids, upgrade_core_tables
from orchestrator.store.schema import CORE_TABLES, VERSION, backfills, filled_tables, migrate, payload_int, payload_text
from orchestrator.store.store import Backend, BoardStorage, Store
from orchestrator.store.values import Reading, reading_of

if TYPE_CHECKING:
    from orchestrator.store.search_index import Index

_BUSY_SECONDS = 60
_LOCK_POLL_SECONDS = 0.005
_DELETED_WAL_SECONDS = 20
_ALWAYS_CHECKED_BYTES = 8 * 1024 * 1024
_ESSENTIAL_TASK_COLUMNS = {"id", "title", "status", "created_at"}
_MAX_KNOWN_QUERIES = 1000
# Closing a file drops every lock that the process has on it, so no thread may open a board while another creates it.
_OPENING = threading.Lock()
_ROWS_AT_ONCE = 100

_Fetched = TypeVar("_Fetched")
_ErrorHandler = Callable[[UnicodeDecodeError], tuple[str | bytes, int]]
# What to do about text that is not UTF-8. It is set only while this thread is fetching rows.
_BAD_TEXT: ContextVar[_ErrorHandler | None] = ContextVar("bad_text", default=None)


def _strict_unless_fetching(error: UnicodeError) -> tuple[str | bytes, int]:
    if (handler := _BAD_TEXT.get()) and isinstance(error, UnicodeDecodeError):
        return handler(error)
    raise error


# apsw decodes text with Python's default error handler, and has no setting for another. The only other way to read
# such text is to cast every column of every query to bytes, which makes fetching up to 60% slower.
codecs.register_error("strict", _strict_unless_fetching)


class SqliteBackend(Backend):
    host = None
    hermes_can_open = True

    def __init__(self, home: Home) -> None:
        self._home = home

    def board_slugs(self) -> list[str]:
        return self._home.board_slugs()

    def storage(self, slug: str, path: Path) -> "BoardFile":
        return BoardFile(path)

    def read(self, path: Path) -> bytes | None:
        try:
            return path.read_bytes()
        except FileNotFoundError:
            return None

    def read_text(self, path: Path) -> str:
        from profiles.yaml_file import read_text

        return read_text(path)

    def write(self, path: Path, text: str) -> None:
        from profiles.yaml_file import replace_text

        path.parent.mkdir(parents=True, exist_ok=True)
        replace_text(path.resolve(), text)

    def locked(self, path: Path, *, wait: float, shared: bool = False) -> AbstractContextManager[bool]:
        return locks.locked(path, wait=wait, shared=shared)

    def is_taken(self, path: Path) -> bool:
        return locks.is_held(path, by_sharers=True)

    def is_held_by(self, path: Path, pid: int) -> bool:
        return locks.is_held_by(path, pid)

    def describe_lock(self, path: Path) -> str:
        return str(path)

    def runner_registry(self) -> NoReturn:
        raise ConfigError(f"This needs a PostgreSQL server. Name it in {DATABASE_URL}.")


class BoardFile(BoardStorage):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def exists(self) -> bool:
        return self.path.exists()

    def identity(self) -> int | None:
        return self.path.stat().st_ino if self.exists() else None

    @contextmanager
    def writing(self, clock: Callable[[], float] = time.time) -> Iterator[Store]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(_open_beside_hermes(self.path, clock)) as db:
            db.prepare_for_writing()
            db.check_format = db.recorded_format
            yield Store(db)

    @contextmanager
    def reading(self) -> Iterator[Store]:
        with closing(SqliteDatabase(self.path) if self.exists() else _empty()) as db, db.read_only():
            yield Store(db)

    @contextmanager
    def rehearsing(self, clock: Callable[[], float] = time.time) -> Iterator[Store]:
        with closing(SqliteDatabase(None, clock)) as copy:
            if self.exists():
                with closing(SqliteDatabase(self.path)) as original:
                    # Checked here, so that an error names the file and not the copy.
                    original.format_version()
                    copy.copy_from(original)
            copy.prepare_for_writing()
            yield Store(copy)

    def watch(self) -> "_FileWatch":
        return _FileWatch(self)

    def worker_variables(self) -> dict[str, str]:
        return {"HERMES_KANBAN_DB": str(self.path)}

    def open_log(self, task_id: str, file: Path) -> IO[bytes] | None:
        try:
            return file.open("rb")
        except FileNotFoundError:
            return None

    def back_up(self, target: Path) -> int:
        from tempfile import TemporaryDirectory

        if not self.exists():
            raise Conflict(f"There is no board at {self.path} yet.")
        if target.exists():
            raise Conflict(f"{target} exists. Choose another name, or delete it first.")
        if not target.parent.is_dir():
            raise InvalidInput(f"There is no folder {target.parent}.")
        # The copy gets its name only once it is whole and has been checked.
        with TemporaryDirectory(dir=target.parent, prefix=".triago-") as folder:
            copy_file(self.path, draft := Path(folder, "kanban.db"))
            with BoardFile(draft).reading() as store:
                store.check_integrity()
                count = sum(store.tasks.count_by_status().values())
            draft.rename(target)
        return count

    def copy_from(self, path: Path, before: Callable[[Store], None], after: Callable[[Store], None]) -> NoReturn:
        raise InvalidInput(f"Name the PostgreSQL server to move it to in {DATABASE_URL}.")


class _FileWatch:
    def __init__(self, file: BoardFile) -> None:
        self._file = file
        self._identity: int | None = None
        self._db: SqliteDatabase | None = None

    def version(self) -> tuple[int | None, int]:
        if (identity := self._file.identity()) != self._identity:
            self.close()
            self._identity, self._db = identity, SqliteDatabase(self._file.path) if identity else None
        return self._identity, self._db.outside_changes() if self._db else 0

    def close(self) -> None:
        if self._db:
            self._db.close()


@contextmanager
def in_memory(clock: Callable[[], float] = time.time) -> Iterator[Store]:
    """An empty board that is never saved."""
    with closing(_empty(clock)) as db:
        yield Store(db)


def _empty(clock: Callable[[], float] = time.time) -> "SqliteDatabase":
    db = SqliteDatabase(None, clock)
    # A database that is deserialised cannot grow past 1 GB, so it is only the source of a copy.
    with closing(SqliteDatabase(None)) as image:
        image._connection.deserialize("main", _empty_image())
        db.copy_from(image)
    return db


@cache
def _empty_image() -> bytes:
    with closing(SqliteDatabase(None)) as db:
        db.prepare_for_writing()
        return db._connection.serialize("main")


def copy_file(path: Path, target: Path) -> None:
    """Copy a board through SQLite, which is safe while it is in use."""
    with closing(SqliteDatabase(path)) as original, closing(SqliteDatabase(target)) as copy:
        copy.copy_from(original)


def _open_beside_hermes(path: Path, clock: Callable[[], float]) -> "SqliteDatabase":
    """Open a board for writing, once no Hermes process is using a deleted write-ahead log (WAL) of it.

    Hermes 0.19.0 drops its file locks at each commit. A second Hermes that closes the board then believes that it is
    the last user, and deletes the WAL. The first goes on with the deleted WAL, and later copies it over whatever others
    have written since. That cannot begin while we have the board open, so it is enough to check as we open it.
    """
    # Hermes makes this file when it first opens a board.
    if not Path(f"{path}.init.lock").exists():
        return SqliteDatabase(path, clock)
    deadline = time.monotonic() + _DELETED_WAL_SECONDS
    while True:
        # Check before opening too: our open connection would keep that process from saving its work as it closes.
        if (pid := _process_with_deleted_wal(path)) is None:
            db = SqliteDatabase(path, clock)
            db.rows("PRAGMA schema_version")
            if (pid := _process_with_deleted_wal(path)) is None:
                return db
            db.close()
        if time.monotonic() > deadline:
            raise BoardFileError(
                f"Process {pid} works on a deleted log of {path}, and would overwrite this change, so it was not made. "
                "Restart that Hermes. This cannot happen while Triago's daemon runs."
            )
        time.sleep(0.005)


def _process_with_deleted_wal(path: Path) -> str | None:
    """The process's pid. It is found through /proc, and so only on Linux."""
    deleted = f"{path.resolve()}-wal (deleted)"
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_python = (process / "comm").read_bytes().startswith((b"python", b"hermes"))
            for descriptor in list(os.scandir(process / "fd")) if is_python else ():
                with suppress(OSError):
                    if os.readlink(descriptor) == deleted:  # noqa: PTH115
                        return process.name
    return None


@dataclass
class _Result:
    """What is known of a query's rows: how to read each column, and which rows need no conversion."""

    readings: list[Reading]
    # The combinations of types, one for each column, that have been seen and found well-formed.
    well_formed: set[tuple[type, ...]] = field(default_factory=set)

    def read(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        kinds = tuple(map(type, row))
        if kinds in self.well_formed:
            return row
        if all(map(Reading.accepts, self.readings, kinds)):
            self.well_formed.add(kinds)
            return row
        return tuple(reading(value) for reading, value in zip(self.readings, row, strict=True))


class SqliteDatabase(Database):
    """A connection to one board. SQLite's errors come out as messages that a person can act on."""

    spans_hosts = False
    enforces_types = False

    def __init__(self, path: Path | None, clock: Callable[[], float] = time.time) -> None:
        """With no path, the database is in memory."""
        super().__init__(clock)
        self.path = path
        # SQLite would take a file of one byte for a new one, and overwrite it.
        if path and path.is_file() and path.stat().st_size == 1:
            raise self.damaged("file is not a database")
        with _OPENING, self._explained():
            if path and not path.exists():
                # SQLite would go by the umask. It gives the -wal and -shm files the board's own permissions.
                path.resolve().touch(mode=0o600)
            self._connection = apsw.Connection(str(path or ":memory:"))
        self._connection.set_busy_handler(_wait_for_lock)
        self._connection.create_scalar_function("has_words", _has_words, 2, deterministic=True)
        self._connection.create_scalar_function("is_utf8", _is_utf8, 1, deterministic=True)
        self._connection.create_scalar_function("is_in", _is_in, 2)
        for function in (payload_text, payload_int):
            self._connection.create_scalar_function(function.__name__, function, 2, deterministic=True)  # type: ignore[arg-type]
        self._results: dict[str, _Result | None] = {}

    def close(self) -> None:
        super().close()
        self._connection.close()

    @property
    def _index_file(self) -> Path:
        return Path(f"{self.path}.search")

    def stored_index(self) -> "Index | None":
        from orchestrator.store.search import FileIndex

        # A file that another user made, such as root, would be of no use to the board's owner.
        is_ours = self.path and self.path.stat().st_uid == os.geteuid()
        return FileIndex(self.path, self._index_file) if self.path and is_ours else None

    def has_stored_index(self) -> bool:
        return self.path is not None and self._index_file.exists()

    def delete_stored_index(self) -> None:
        for ending in ("-journal", "") if self.path else ():
            with suppress(OSError):
                Path(f"{self._index_file}{ending}").unlink()

    def highest_id_ever(self, table: str) -> int:
        if not self.value("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
            return 0
        return int(self.value("SELECT seq FROM main.sqlite_sequence WHERE name = ?", [table]) or 0)

    def is_among(self, column: str, numbers: Sequence[int]) -> tuple[str, Any]:
        if len(numbers) <= MOST_LOOKED_UP:
            return f"{column} IN (SELECT value FROM json_each(?))", str(list(numbers))
        return f"is_in({column}, ?)", apsw.pyobject(frozenset(numbers))

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """A query's values come back with their columns' types, whatever another program has stored there."""
        rows = self._fetched(lambda: self._connection.execute(sql, values).fetchall(), codecs.replace_errors)
        if rows and sql not in self._results:
            if len(self._results) >= _MAX_KNOWN_QUERIES:
                self._results.clear()
            self._results[sql] = _Result(self._readings(sql, values)) if _is_query(sql) else None
        return list(map(result.read, rows)) if rows and (result := self._results[sql]) else rows

    def stored_rows(self, sql: str, values: Sequence[Any] = ()) -> Iterator[Any]:
        """Text that is not UTF-8 comes as bytes."""
        faults: list[UnicodeError] = []

        def escape(error: UnicodeDecodeError) -> tuple[str | bytes, int]:
            faults[:] = [error]
            return codecs.lookup_error("surrogateescape")(error)

        cursor = self._fetched(lambda: self._connection.execute(sql, values), escape)
        while batch := self._fetched(lambda: list(islice(cursor, _ROWS_AT_ONCE)), escape):
            yield from (tuple(map(_unescaped, row)) for row in batch) if faults else batch

    def _fetched(self, fetch: Callable[[], _Fetched], on_bad_text: _ErrorHandler) -> _Fetched:
        token = _BAD_TEXT.set(on_bad_text)
        try:
            return fetch()
        except apsw.Error as error:
            raise self._explanation(error) from None
        finally:
            _BAD_TEXT.reset(token)

    def is_text(self, *columns: str) -> str:
        return " AND ".join(f"typeof({name}) = 'text' AND is_utf8(CAST({name} AS BLOB))" for name in columns)

    def _readings(self, sql: str, values: Sequence[Any]) -> list[Reading]:
        """How to read each column of a query. The query is prepared, but not run."""
        described: list[Any] = []

        def describe(cursor: apsw.Cursor, *_: object) -> bool:
            described.extend(cursor.description_full)
            return False

        cursor = self._connection.cursor()
        cursor.exec_trace = describe
        readings = []
        with self._explained():
            with suppress(apsw.ExecTraceAbort):
                cursor.execute(sql, values)
            for _, declared, schema, table, column in described:
                reading = reading_of(table, column, declared)
                if not reading.keeps_null:
                    # Where the file forbids NULL, one can only come from an outer join or an empty subquery.
                    _, _, not_null, is_key, _ = self._connection.column_metadata(schema, table, column)
                    reading = replace(reading, keeps_null=bool(not_null or (is_key and reading.kind is int)))
                readings.append(reading)
        return readings

    def format_version(self) -> int:
        """0 if Triago has never written to the board. A board that this Triago cannot use is refused."""
        if not self.value("SELECT 1 FROM sqlite_master WHERE name = 'triago_migrations'"):
            if (columns := self.columns("tasks")) and not columns.keys() >= _ESSENTIAL_TASK_COLUMNS:
                raise self.damaged("its tasks table is another program's")
            return 0
        return self.recorded_format()

    def recorded_format(self) -> int:
        """Like `format_version`, for a board that Triago is known to have written to."""
        version = int(self.value("SELECT MAX(version) FROM triago_migrations") or 0)
        if version > VERSION:
            raise NewerFile(f"{self.path} was written by a newer Triago (format {version}). Upgrade Triago to open it.")
        return version

    def prepare_for_writing(self) -> None:
        # FULL makes an acknowledged commit survive power loss; macOS needs fullfsync for that.
        self.rows("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        # Up to 128 MB, allocated as needed. With the default 2 MB, a large import keeps rereading its own indexes.
        self.rows("PRAGMA cache_size = -131072")
        is_outdated = self.format_version() < VERSION
        size = self.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        # Checking takes about 2 ms a megabyte, so a large board is checked only before it is migrated.
        if is_outdated or size < _ALWAYS_CHECKED_BYTES:
            self.check("quick_check")
        if is_outdated:
            self._use_wal()
            with self.transaction():
                # Read again under the lock, because another process may have been first.
                version = self.format_version()
                if self.path and needs_new_ids(self):
                    # Another program may have tables that refer to the old ids.
                    copy_file(self.path, Path(f"{self.path}.text-ids"))
                upgrade_core_tables(self)
                migrate(self, version)

    @contextmanager
    def read_only(self) -> Iterator[None]:
        """A snapshot in which the board has the current format, whatever format its file has."""
        self.rows("PRAGMA temp_store = MEMORY")
        # The format is read inside the snapshot, so that a migration by another process cannot come in between.
        with self.snapshot():
            if (version := self.format_version()) < VERSION:
                self._emulate_current_format(backfills(version))
            self.rows("PRAGMA query_only = ON")
            yield

    def _emulate_current_format(self, fills: list[str]) -> None:
        """Add what the file lacks as temporary objects, which belong to this connection and hide the file's own.

        A table that is missing, or that a backfill changes, becomes a temporary one. A table that only lacks columns
        gets a view that adds their defaults.
        """
        emulate_core_tables(self)
        filled = filled_tables(fills)
        with closing(_empty()) as current:
            for table in [table for table in current.tables() if table not in CORE_TABLES]:
                if not (present := self.columns(table)) or table in filled:
                    sql = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type DESC"
                    for (definition,) in current.rows(sql, [table]):
                        self.rows(definition.replace("CREATE TABLE", "CREATE TEMP TABLE", 1))
                    if names := ", ".join(name for name in current.columns(table) if name in present):
                        self.rows(f"INSERT INTO temp.{table} ({names}) SELECT {names} FROM main.{table} ORDER BY rowid")
                    continue
                defaults = current.rows("SELECT name, COALESCE(dflt_value, 'NULL') FROM pragma_table_info(?)", [table])
                if added := ", ".join(f"{default} AS {name}" for name, default in defaults if name not in present):
                    self.rows(f"CREATE TEMP VIEW {table} AS SELECT rowid AS rowid, *, {added} FROM main.{table}")
        for statement in fills:
            self.rows(statement)

    def copy_from(self, source: "SqliteDatabase") -> None:
        with self._explained(), self._connection.backup("main", source._connection, "main") as backup:
            backup.step()

    def wait_out_outages(self) -> None:
        """A file has no outages."""

    def enqueue(self, runner: str, run_id: int) -> None:
        raise RuntimeError("A board in a file has no runners.")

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
            name: Column("INT" in kind.upper(), kind.upper() == "TEXT", bool(not_null or key), default, kind.upper())
            for _, name, kind, not_null, default, key in self.rows(f"PRAGMA table_info({table})")
            if name != "rowid"
        }

    def tables(self) -> list[str]:
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        return self.column(sql)

    def reserve_id(self, table: str, row_id: int) -> None:
        """SQLite does this by itself."""

    def _use_wal(self) -> None:
        # The busy timeout does not apply to a change of journal mode, so the waiting is done here.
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

    def damaged(self, detail: str) -> BoardFileError:
        return DamagedFile(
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
        except apsw.Error as error:
            raise self._explanation(error) from None

    def _explanation(self, error: apsw.Error) -> BoardFileError:
        if isinstance(error, apsw.CorruptError | apsw.NotADBError):
            return self.damaged(str(error))
        if isinstance(error, apsw.BusyError):
            return BoardFileError(f"Another program kept {self.path} locked for {_BUSY_SECONDS} s. Try again.")
        return BoardFileError(f"Cannot use the board file {self.path}: {error}.")


def _wait_for_lock(tries: int) -> bool:
    """Whether to try again, after a pause.

    SQLite's own pauses soon grow to 100 ms, in which hundreds of commits would fit. So the board would stand idle while
    every writer sleeps.
    """
    if tries * _LOCK_POLL_SECONDS >= _BUSY_SECONDS:
        return False
    time.sleep(_LOCK_POLL_SECONDS if tries else _LOCK_POLL_SECONDS / 5)
    return True


def _is_query(sql: str) -> bool:
    return sql.lstrip().startswith(("SELECT", "WITH"))


def _is_utf8(*values: Any) -> bool:
    return len(values[0].decode(errors="ignore").encode()) == len(values[0])


def _unescaped(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    stored = value.encode(errors="surrogateescape")
    return value if _is_utf8(stored) else stored


def _is_in(*values: Any) -> bool:
    return values[0] in values[1]


def _has_words(*values: Any) -> bool:
    """SQLite itself folds the case of ASCII letters only."""
    text, words = (Reading(str)(values[0]) or "").casefold(), values[1].split()
    return all(word in text for word in words)
