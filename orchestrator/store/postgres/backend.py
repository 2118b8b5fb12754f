"""The store for several hosts: each board is a schema on a PostgreSQL server."""

import io
import json
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, NoReturn

import psycopg

from orchestrator.domain.problem import Conflict, Remedy, StoreError
from orchestrator.domain.run import Offer, Runner
from orchestrator.home import DATABASE_URL_FILE, DEFAULT_BOARD, Home
from orchestrator.locks import poll
from orchestrator.store.database import Column, Database, quoted
from orchestrator.store.hermes_versions import definition_of, extra_columns, make_room
from orchestrator.store.postgres import schema
from orchestrator.store.postgres.connections import (
    BEATS,
    COMMON_SCHEMA,
    Connection,
    Server,
    borrowed,
    credentials,
    explained,
)
from orchestrator.store.postgres.database import PostgresDatabase, lock_key
from orchestrator.store.postgres.schema import migrate_board, migrate_common
from orchestrator.store.sqlite import SqliteDatabase, in_memory
from orchestrator.store.store import Backend, BoardStorage, Copied, Store
from orchestrator.store.tables import ALL_TABLES
from orchestrator.store.values import for_postgres

_IS_ALIVE = f"""EXISTS (SELECT 1 FROM procrastinate_workers w
                       WHERE w.id = engine_worker AND last_heartbeat > now() - patience * 3 / {BEATS})"""
_HAS_BEEN_HEARD = """EXISTS (SELECT 1 FROM procrastinate_workers w
                             WHERE w.id = engine_worker AND last_heartbeat > silent_since)"""
# Counted from when a dispatcher first saw the silence, so that after an outage every runner has time to come back.
_IS_LOST = f"COALESCE(silent_since < now() - patience AND NOT {_HAS_BEEN_HEARD}, FALSE)"
_MARK_IS_WRONG = f"CASE WHEN silent_since IS NULL THEN NOT {_IS_ALIVE} ELSE {_HAS_BEEN_HEARD} END"
_SELECT = f"SELECT name, host, places, offers, folders, {_IS_ALIVE}, {_IS_LOST} FROM stations"


class RunnerRegistry:
    def __init__(self, common_schema: PostgresDatabase) -> None:
        self._db = common_schema
        self.server = common_schema.server

    def credentials(self) -> tuple[str, str]:
        """A connection string for a runner's workers, and the password in it."""
        return credentials(self.server)

    def all(self) -> list[Runner]:
        return self._select("ORDER BY name", [])

    def find(self, name: str) -> Runner | None:
        return next(iter(self._select("WHERE name = ?", [name])), None)

    def _select(self, clauses: str, values: list[str]) -> list[Runner]:
        return [
            Runner(
                name, host, places, {k: Offer(**v) for k, v in json.loads(offers).items()}, json.loads(folders), *rest
            )
            for name, host, places, offers, folders, *rest in self._db.rows(f"{_SELECT} {clauses}", values)
        ]

    def publish(self, runner: Runner, engine_worker: int | None, patience: float) -> None:
        offers = json.dumps({name: asdict(offer) for name, offer in runner.offers.items()})
        with self._db.transaction():
            self._db.upsert(
                "stations",
                "name",
                name=runner.name,
                host=runner.host,
                engine_worker=engine_worker,
                places=runner.slots,
                patience=timedelta(seconds=patience),
                offers=offers,
                folders=json.dumps(runner.folders),
            )

    def note_silences(self) -> None:
        if self._db.value(f"SELECT 1 FROM stations WHERE {_MARK_IS_WRONG}"):
            with self._db.transaction():
                mark = "CASE WHEN silent_since IS NULL THEN now() END"
                self._db.write(f"UPDATE stations SET silent_since = {mark} WHERE {_MARK_IS_WRONG}")

    def forget_lost(self) -> None:
        """Delete a lost runner once its host has a new one, or after a week. Until then its profiles can be planned."""
        is_replaced = f"host IN (SELECT host FROM stations WHERE {_IS_ALIVE})"
        is_over = f"{_IS_LOST} AND ({is_replaced} OR silent_since < now() - INTERVAL '7 days')"
        if self._db.value(f"SELECT 1 FROM stations WHERE {is_over}"):
            with self._db.transaction():
                for (name,) in self._db.write(f"DELETE FROM stations WHERE {is_over} RETURNING name"):
                    self._db.write("DELETE FROM procrastinate_jobs WHERE queue_name = ?", [name])

    def ask_about(self, folder: str) -> bool:
        """Have every runner report, for a day, whether it has the folder. False if this was asked in the last hour."""
        sql = "SELECT 1 FROM folder_questions WHERE folder = ? AND asked_at > now() - INTERVAL '1 hour'"
        if self._db.value(sql, [folder]):
            return False
        with self._db.transaction():
            sql = "DELETE FROM folder_questions WHERE folder = ? OR asked_at < now() - INTERVAL '1 day'"
            self._db.write(sql, [folder])
            self._db.write("INSERT INTO folder_questions VALUES (?, now())", [folder])
        return True

    def questions(self) -> list[str]:
        return self._db.column("SELECT folder FROM folder_questions")


# A worker waits this long for a server that is down, so that its report is not lost. A person is told at once.
_WORKERS_PATIENCE_SECONDS = 600


class PostgresBackend(Backend):
    hermes_can_open = False

    def __init__(self, home: Home) -> None:
        self._home = home
        self.host = home.host
        is_worker = bool(home.environ.get("HERMES_KANBAN_TASK"))
        self._server = Server(home.database_url, _WORKERS_PATIENCE_SECONDS if is_worker else 0)

    def board_slugs(self) -> list[str]:
        return list(dict.fromkeys([DEFAULT_BOARD, *schema.board_slugs(self._server)]))

    def storage(self, slug: str, path: Path) -> "BoardSchema":
        return BoardSchema(self._home, self._server, slug)

    def password(self) -> str:
        return credentials(self._server)[1]

    def runners(self) -> list[Runner]:
        return RunnerRegistry(PostgresDatabase(self._server)).all() if schema.is_set_up(self._server) else []

    def check_runners(self) -> list[Runner]:
        registry = self.runner_registry()
        registry.note_silences()
        registry.forget_lost()
        return registry.all()

    def runner_registry(self) -> RunnerRegistry:
        return RunnerRegistry(schema.migrate_common(self._server))

    def read(self, path: Path) -> bytes | None:
        if not schema.is_set_up(self._server):
            return None
        text = PostgresDatabase(self._server).value("SELECT text FROM documents WHERE name = ?", [self._name(path)])
        return None if text is None else str(text).encode()

    def read_text(self, path: Path) -> str:
        return (self.read(path) or b"").decode()

    def write(self, path: Path, text: str) -> None:
        db = schema.migrate_common(self._server)
        with db.transaction():
            db.upsert("documents", "name", name=self._name(path), text=text)

    def locked(self, path: Path, *, wait: float, shared: bool = False) -> AbstractContextManager[bool]:
        return advisory_lock(self._server, lock_key(self._name(path)), wait=wait, shared=shared)

    def is_taken(self, path: Path) -> bool:
        return bool(self._holders(path))

    def is_held_by(self, path: Path, pid: int) -> bool:
        """The server knows a holder only by its connection, so the process must have that TCP socket."""
        import psutil

        with suppress(psutil.Error):
            sockets = {(*one.laddr, *one.raddr) for one in psutil.Process(pid).net_connections("tcp")}
            return any(tuple(ends) in sockets for _, *ends in self._holders(path))
        return False

    def describe_lock(self, path: Path) -> str:
        clients = (
            f"{f'from {address} ' if address else ''}(backend {pid})" for pid, address, *_ in self._holders(path)
        )
        return f"a connection to the server {' and '.join(clients)}"

    def _holders(self, path: Path) -> list[Any]:
        """For each: the pid of the server's process, the client's address and port, and the server's."""
        sql = f"""SELECT pid, host(client_addr), client_port, host(inet_server_addr()), inet_server_port()
                  FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
                  WHERE locktype = 'advisory' AND (classid, objid) = ({lock_key(self._name(path))})
                  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
        return PostgresDatabase(self._server).rows(sql)

    def _name(self, path: Path) -> str:
        """The path inside the home, which is the same on every host."""
        roots = sorted({str(self._home.root), str(self._home.kanban_root)}, key=len, reverse=True)
        return re.sub(f"^({'|'.join(map(re.escape, roots))})", "", str(path))


class BoardSchema(BoardStorage):
    def __init__(self, home: Home, server: Server, slug: str) -> None:
        self._home, self._server, self._slug = home, server, slug

    def __str__(self) -> str:
        return f"{self._server}, board {self._slug}"

    def exists(self) -> bool:
        return self._slug in schema.board_slugs(self._server)

    def identity(self) -> int | None:
        return 0 if self.exists() else None

    @contextmanager
    def writing(self, clock: Callable[[], float] = time.time) -> Iterator[Store]:
        schema.migrate_common(self._server)
        with closing(PostgresDatabase(self._server, self._slug, clock)) as db:
            if schema.is_outdated(db):
                with db.transaction():
                    schema.migrate_board(db)
            db.check_format = lambda: schema.is_outdated(db)
            yield Store(db)

    @contextmanager
    def reading(self) -> Iterator[Store]:
        if not self.exists():
            with in_memory() as empty:
                yield empty
            return
        with closing(PostgresDatabase(self._server, self._slug)) as db:
            snapshot = db.read_only(schema.emulate_current_format) if schema.is_outdated(db) else db.snapshot()
            with snapshot:
                yield Store(db)

    @contextmanager
    def rehearsing(self, clock: Callable[[], float] = time.time) -> Iterator[Store]:
        if not self.exists():
            with in_memory(clock) as empty:
                yield empty
            return
        with closing(PostgresDatabase(self._server, self._slug, clock)) as db, db.rehearsal():
            schema.emulate_current_format(db)
            yield Store(db)

    def watch(self) -> PostgresDatabase:
        return PostgresDatabase(self._server, self._slug)

    def worker_variables(self) -> dict[str, str]:
        return {DATABASE_URL_FILE: self._home.environ.get(DATABASE_URL_FILE, ""), "TRIAGO_HOST": self._home.host}

    def open_log(self, task_id: str, file: Path) -> IO[bytes] | None:
        if not self.exists():
            return None
        with self.reading() as store:
            whole = store.logs.of(task_id)
        return None if whole is None else io.BytesIO(whole)

    def delete_logs(self, store: Store, files: Sequence[Path], before: int) -> int:
        # The files are this host's copies of the stored logs, so they are not counted again.
        super().delete_logs(store, files, before)
        with store.transaction():
            return store.logs.forget_before(before)

    def back_up(self, target: Path) -> NoReturn:
        raise Conflict("This board is on a PostgreSQL server. Back it up with pg_dump.")

    def copy_from(self, path: Path, before: Callable[[Store], None], after: Callable[[Store], None]) -> Copied:
        return copy_board(path, self._server, self._slug, before, after)


# The server's advisory locks, which stand in for lock files. One is released when its holder dies, as a file's is. All
# the locks of a process share one connection, however many boards it ticks. So a lock is tried for and never waited for
# on the server, and the process keeps its own threads from taking the same lock twice.

_POLL_SECONDS = 0.01


@dataclass
class _Session:
    connection: Connection
    returning: ExitStack
    # Each lock that is held: its key, and whether it is shared.
    held: list[tuple[str, bool]] = field(default_factory=list)


_guard = threading.Lock()
_sessions: dict[str, _Session] = {}


@contextmanager
def advisory_lock(server: Server, key: str, *, wait: float, shared: bool) -> Iterator[bool]:
    """Hold a lock. Yields False if it was not free within `wait` seconds."""
    session = poll(lambda: _try(server, key, shared), wait, _POLL_SECONDS)
    try:
        yield session is not None
    finally:
        if session:
            _release(server, session, key, shared)


def _try(server: Server, key: str, shared: bool) -> _Session | None:
    def take(connection: Connection) -> bool:
        return bool(_call(connection, "pg_try_advisory_lock", key, shared))

    with _guard:
        if session := _sessions.get(server.url):
            if any(other == key and not (shared and is_shared) for other, is_shared in session.held):
                return None
            try:
                with explained(server):
                    is_taken = take(session.connection)
            except StoreError:
                # The server has dropped the session's locks with it.
                _drop(server, session)
                session = None
        if session is None:
            returning = ExitStack()
            connection, is_taken = returning.enter_context(borrowed(server, COMMON_SCHEMA, take))
            session = _sessions[server.url] = _Session(connection, returning)
        if is_taken:
            session.held.append((key, shared))
            return session
        _return_if_unused(server, session)
        return None


def _release(server: Server, session: _Session, key: str, shared: bool) -> None:
    with _guard:
        session.held.remove((key, shared))
        if _sessions.get(server.url) is session:
            try:
                _call(session.connection, "pg_advisory_unlock", key, shared)
            except psycopg.Error:
                _drop(server, session)
            else:
                _return_if_unused(server, session)


def _call(connection: Connection, function: str, key: str, shared: bool) -> object:
    return connection.execute(f"SELECT {function}{'_shared' if shared else ''}({key})", prepare=False).fetchall()[0][0]


def _return_if_unused(server: Server, session: _Session) -> None:
    if not session.held:
        del _sessions[server.url]
        session.returning.close()


def _drop(server: Server, session: _Session) -> None:
    del _sessions[server.url]
    with suppress(psycopg.Error):
        session.connection.close()
    session.returning.close()


# These describe the file itself, or processes that have ended.
_LEFT_BEHIND = ("triago_migrations", "triago_leases", "triago_workers")


def copy_board(
    path: Path, server: Server, slug: str, before: Callable[[Store], None], after: Callable[[Store], None]
) -> Copied:
    """See BoardStorage.copy_from. The file is locked throughout, so that no write to it is left behind."""
    if not path.exists():
        raise Conflict(f"There is no board at {path}.")
    migrate_common(server)
    with (
        closing(SqliteDatabase(path)) as source,
        closing(PostgresDatabase(server, slug)) as target,
    ):
        source.prepare_for_writing()
        with source.transaction(), target.transaction():
            before(Store(source))
            migrate_board(target)
            target.write("SET LOCAL idle_in_transaction_session_timeout = 0")
            if target.value("SELECT 1 FROM tasks LIMIT 1"):
                remedy = Remedy("export", purpose="To add these to them"), Remedy("import", rest="FILE", purpose="Then")
                raise Conflict(f"{server}, board {slug} already has tasks.", *remedy)
            tables = [table for table in ALL_TABLES if table not in _LEFT_BEHIND]
            # A board without tasks may have calls, such as `doctor`'s test request. They are kept, under new ids.
            target.write("CREATE TEMP TABLE earlier ON COMMIT DROP AS SELECT * FROM triago_calls")
            rows = {table: _copy_table(source, target, table) for table in tables}
            names = ", ".join(name for name in target.columns("earlier") if name != "id")
            target.write(f"INSERT INTO triago_calls ({names}) SELECT {names} FROM earlier ORDER BY id")
            after(Store(target))
            return Copied(rows, sorted({*source.tables()} - {*ALL_TABLES}))


def _copy_table(source: SqliteDatabase, target: PostgresDatabase, table: str) -> int:
    # A newer Hermes may have added columns.
    extra, known = extra_columns(source, table), target.columns(table)
    for name, column in source.columns(table).items():
        if name in extra or name not in known:
            values = source.column(f"SELECT {quoted(name)} FROM {table}")
            make_room(target, table, name, definition_of(column), values)
    columns = {name: target.columns(table)[name] for name in source.columns(table)}
    rows = [_fitted(table, row, columns) for row in _in_order(source, table, columns)]
    if "id" not in columns:
        # A link or a subscription may be there twice, once well-formed.
        rows = list(dict.fromkeys(rows))
    target.write(f"DELETE FROM {table}")
    assert target.connection
    statement = f"COPY {table} ({', '.join(map(quoted, columns))}) FROM STDIN"
    with explained(target.server), target.connection.cursor().copy(statement) as copy:
        for row in rows:
            copy.write_row(row)
    # The order is not compared, because a malformed value may sort elsewhere than the value that replaces it.
    sent, stored = Counter(rows), Counter(_in_order(target, table, columns))
    if sent != stored:
        row = next(iter((sent - stored) or (stored - sent)))
        raise StoreError(f"The row {row[0]!r} of {table} did not arrive as it was sent.")
    if table != "tasks" and "id" in columns:
        # The ids of deleted rows must not be reused, because a subscription's cursor may point at one.
        ever = source.value("SELECT seq FROM sqlite_sequence WHERE name = ?", [table])
        target.reserve_id(table, max(ever or 1, rows[-1][0] if rows else 1))
    target.write(f"ANALYZE {table}")
    return len(rows)


def _in_order(db: Database, table: str, columns: dict[str, Column]) -> list[Any]:
    keys = [quoted(name) for name, column in columns.items() if column.not_null][:4]
    order = "rowid" if table == "tasks" else "id" if "id" in columns else ", ".join(keys)
    return db.rows(f"SELECT {', '.join(map(quoted, columns))} FROM {table} ORDER BY {order}")


def _fitted(table: str, row: tuple[Any, ...], columns: dict[str, Column]) -> tuple[Any, ...]:
    pairs = zip(columns.items(), row, strict=True)
    return tuple(for_postgres(table, name, value, column.sql_type) for (name, column), value in pairs)
