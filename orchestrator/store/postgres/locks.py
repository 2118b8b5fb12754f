"""The server's advisory locks, which stand in for lock files. One is released when its holder dies, as a file's is.

All the locks of a process share one connection, however many boards it ticks. So a lock is tried for and never waited
for on the server, and the process keeps its own threads from taking the same lock twice.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import psycopg

from orchestrator.domain.problem import StoreError
from orchestrator.store.postgres.connections import COMMON_SCHEMA, Connection, Server, borrowed, explained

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
    deadline = time.monotonic() + wait
    while (session := _try(server, key, shared)) is None and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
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
