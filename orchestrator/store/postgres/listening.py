"""Hears of other writers' commits, on one connection for all the boards and streams of a process."""

import threading
import time
from functools import cache

import psycopg

from orchestrator.errors import StoreError
from orchestrator.store.place import Server
from orchestrator.store.postgres.connections import COMMON_SCHEMA, Connection, connect

_LISTEN_AGAIN_SECONDS = 1.0


class Listener:
    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._listened_at = -_LISTEN_AGAIN_SECONDS
        # For each schema and writer that has asked: a count of the others' commits.
        self._changes: dict[tuple[str, str], int] = {}

    def changes(self, schema: str, writer: str) -> int:
        with self._lock:
            self._changes.setdefault((schema, writer), 1)
            try:
                self._hear()
            except (psycopg.Error, StoreError):
                self._hang_up()
            return self._changes[schema, writer]

    def leave(self, schema: str, writer: str) -> None:
        # Most never asked, and need not wait for the lock.
        if (schema, writer) in self._changes:
            with self._lock:
                del self._changes[schema, writer]
                if not self._changes:
                    self._hang_up()
                    self._listened_at = -_LISTEN_AGAIN_SECONDS

    def _hear(self) -> None:
        if self._connection is None:
            if time.monotonic() - self._listened_at < _LISTEN_AGAIN_SECONDS:
                return
            # Anything may have happened while we were not listening.
            self._changes = {key: count + 1 for key, count in self._changes.items()}
            try:
                self._connection = connect(self._server)
            finally:
                self._listened_at = time.monotonic()
            self._connection.execute("LISTEN triago")
        for notice in self._connection.notifies(timeout=0):
            changed, _, by = notice.payload.partition(" ")
            for schema, writer in self._changes:
                self._changes[schema, writer] += changed in (schema, COMMON_SCHEMA) and by != writer

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


listener = cache(Listener)
