"""The store for several hosts: each board is a schema on a PostgreSQL server."""

import io
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn

from orchestrator.domain.problem import Conflict
from orchestrator.domain.run import Runner
from orchestrator.home import DATABASE_URL_FILE, DEFAULT_BOARD, Home
from orchestrator.store.backend import Backend, BoardStorage, Copied
from orchestrator.store.postgres import schema
from orchestrator.store.postgres.connections import Server, credentials
from orchestrator.store.postgres.copying import copy_board
from orchestrator.store.postgres.database import PostgresDatabase, lock_key
from orchestrator.store.postgres.locks import advisory_lock
from orchestrator.store.postgres.runners import RunnerRegistry
from orchestrator.store.sqlite import in_memory
from orchestrator.store.store import Store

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

    def watch(self) -> "_SchemaWatch":
        return _SchemaWatch(PostgresDatabase(self._server, self._slug))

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
        for file in files:
            file.unlink()
        with store.transaction():
            return store.logs.forget_before(before)

    def back_up(self, target: Path) -> NoReturn:
        raise Conflict("This board is on a PostgreSQL server. Back it up with pg_dump.")

    def copy_from(self, path: Path, before: Callable[[Store], None], after: Callable[[Store], None]) -> Copied:
        return copy_board(path, self._server, self._slug, before, after)


class _SchemaWatch:
    def __init__(self, db: PostgresDatabase) -> None:
        self._db = db

    def version(self) -> tuple[None, int]:
        return None, self._db.outside_changes()

    def close(self) -> None:
        self._db.close()
