"""The commons on a server: small files are rows, and file locks are advisory ones, which also die with their holder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from orchestrator.domain import Station
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.store.commons import Commons
from orchestrator.store.place import Server
from orchestrator.store.postgres.boards import is_set_up, open_common, slugs
from orchestrator.store.postgres.connections import COMMON_SCHEMA, Connection, borrowed
from orchestrator.store.postgres.database import PostgresDatabase, lock_key
from orchestrator.store.postgres.stations import Stations


class SharedCommons(Commons):
    def __init__(self, home: Home, server: Server) -> None:
        super().__init__(home)
        self._server = server

    def board_slugs(self) -> list[str]:
        return list(dict.fromkeys([DEFAULT_BOARD, *slugs(self._server)]))

    def stations(self) -> list[Station]:
        return Stations(self._server).all() if is_set_up(self._server) else []

    def read(self, path: Path) -> bytes | None:
        if not is_set_up(self._server):
            return None
        text = open_common(self._server).value("SELECT text FROM documents WHERE name = ?", [self._name(path)])
        return None if text is None else str(text).encode()

    def write(self, path: Path, text: str) -> None:
        db = open_common(self._server)
        with db.transaction():
            db.upsert("documents", "name", name=self._name(path), text=text)

    @contextmanager
    def locked(self, path: Path, *, wait: float, shared: bool = False) -> Iterator[bool]:
        call = f"{'_shared' * shared}({lock_key(self._name(path))})"

        def take(connection: Connection) -> bool:
            limit = f"SELECT set_config('lock_timeout', '{max(1, round(wait * 1000))}', true)"
            try:
                connection.execute(f"{limit}; SELECT pg_advisory_lock{call}", prepare=False)
            except psycopg.errors.LockNotAvailable:
                # The lock may have come in the same instant as the time limit.
                connection.close()
                return False
            return True

        with borrowed(self._server, COMMON_SCHEMA, take) as (connection, had):
            try:
                yield had
            finally:
                try:
                    connection.execute(f"SELECT pg_advisory_unlock{call}")
                except psycopg.Error:
                    connection.close()

    def is_taken(self, path: Path) -> bool:
        key = lock_key(self._name(path))
        sql = f"""SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid) = ({key})
                  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
        return bool(PostgresDatabase(self._server).value(sql))

    def _name(self, path: Path) -> str:
        """The same on every host, wherever its home is."""
        roots = sorted({str(self._home.root), str(self._home.kanban_root)}, key=len, reverse=True)
        return re.sub(f"^({'|'.join(map(re.escape, roots))})", "", str(path))
