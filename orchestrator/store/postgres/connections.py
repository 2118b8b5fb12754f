"""Connections to the server, and messages for their failures.

A connection is borrowed for one statement or transaction and then returned. No long-lived object owns one, so a daemon
carries on after an outage. The exception is the Listener, which reconnects by itself.
"""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from functools import cache
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from orchestrator.domain.problem import ConfigError, InvalidInput, StoreError
from orchestrator.domain.records import frozen

T = TypeVar("T")
# A runner beats this many times in its patience, and is silent once it has missed three beats.
BEATS = 15

Connection = psycopg.Connection[Any]

COMMON_SCHEMA = "triago"
_MOST_IDLE = 4
# Either side gives up on a silent peer after about 10 s. That also frees the locks of a host that has vanished.
_CLIENT: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
    "application_name": "triago",
}
_SESSION = (
    "-c tcp_keepalives_idle=4 -c tcp_keepalives_interval=2 -c tcp_keepalives_count=3 -c tcp_user_timeout=10000 "
    "-c lock_timeout=60s -c jit=off"
)
_PERMANENT_FAILURE = re.compile(r"authentication failed|no password supplied|does not exist|pg_hba")


@frozen
class Server:
    url: str = field(repr=False)
    # How many seconds to keep trying to connect.
    patience: float = field(default=0, compare=False)

    def __str__(self) -> str:
        """Its address, without the password."""
        parts = _parts(self)
        where = ":".join(str(parts[name]) for name in ("host", "port") if name in parts)
        return f"postgresql://{where}/{parts.get('dbname', '')}"


# Idle connections by URL, each with the schema that it last used. Boards share them, so more boards need no more.
_idle: defaultdict[str, list[tuple[Connection, str]]] = defaultdict(list)


@cache
def _parts(server: Server) -> dict[str, Any]:
    # psycopg's own errors could show the password: they quote the URL, or a host or port misread from a part of it.
    with suppress(psycopg.Error, UnicodeError):
        parts = conninfo_to_dict(server.url)
        if "@" not in f"{parts.get('host')}{parts.get('dbname')}" and re.fullmatch(
            r"[\d,]*", str(parts.get("port", ""))
        ):
            return parts
    raise ConfigError(
        "TRIAGO_DATABASE_URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
        "In the password, write @ as %40, / as %2F and % as %25."
    )


def conninfo(server: Server, schema: str = COMMON_SCHEMA) -> str:
    parts = _parts(server)
    options = f"{_SESSION} {parts.get('options', '')} -c search_path={_search_path(schema)}"
    return make_conninfo(**_CLIENT | parts | {"options": options, "client_encoding": "UTF8"})


def _search_path(schema: str) -> str:
    return f'"{schema}",{COMMON_SCHEMA}'


def credentials(server: Server) -> tuple[str, str]:
    """A connection string that works without our PG* environment variables, and the password in it."""
    with connect(server) as connection:
        info = connection.info
        found: dict[str, Any] = {"host": info.host, "port": info.port, "user": info.user, "dbname": info.dbname}
        return make_conninfo("", **found | _parts(server) | {"password": info.password or None}), info.password


def connect(server: Server, schema: str = COMMON_SCHEMA) -> Connection:
    deadline = time.monotonic() + server.patience
    while True:
        try:
            return psycopg.connect(conninfo(server, schema), autocommit=True, cursor_factory=psycopg.RawCursor)
        except psycopg.OperationalError as error:
            if time.monotonic() >= deadline or _PERMANENT_FAILURE.search(str(error)):
                raise _failure(server, error) from None
            time.sleep(1)


@contextmanager
def borrowed(server: Server, schema: str, first: Callable[[Connection], T]) -> Iterator[tuple[Connection, T]]:
    """Yield a connection and the result of `first` on it. If an idle connection has died, another is tried."""
    idle = _idle[server.url]
    with explained(server):
        while True:
            try:
                (connection, last_schema), was_idle = idle.pop(), True
            except IndexError:
                connection, last_schema, was_idle = connect(server, schema), schema, False
            try:
                if last_schema != schema:
                    connection.execute(f"SET search_path = {_search_path(schema)}", prepare=False)
                result = first(connection)
                break
            except BaseException:
                has_died = connection.broken
                connection.close()
                if not (was_idle and has_died):
                    raise
                forget_idle()
    try:
        yield connection, result
    finally:
        if connection.info.transaction_status == TransactionStatus.IDLE and len(idle) < _MOST_IDLE:
            idle.append((connection, schema))
        else:
            connection.close()


def forget_idle() -> None:
    for idle in list(_idle.values()):
        with suppress(IndexError):
            while True:
                idle.pop()[0].close()


@contextmanager
def explained(server: Server) -> Iterator[None]:
    try:
        yield
    except psycopg.DataError as error:
        raise InvalidInput(f"PostgreSQL cannot take that value: {_first_line(error)}.") from None
    except psycopg.Error as error:
        raise _failure(server, error) from None


def _failure(server: Server, error: psycopg.Error) -> StoreError:
    return StoreError(f"Cannot use {server}: {_first_line(error)}.")


def _first_line(error: psycopg.Error) -> str:
    return " ".join(str(error).strip().partition("\n")[0].split()).rstrip(".")


_LISTEN_AGAIN_SECONDS = 1.0


class Listener:
    """Hears of other writers' commits, on one connection for all the boards and streams of a process."""

    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._listened_at = -_LISTEN_AGAIN_SECONDS
        # For each (schema, writer) that has asked: how many commits other writers have made to that schema.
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
        # Most writers never asked for changes, and need not wait for the lock.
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
                if changed in (schema, COMMON_SCHEMA) and by != writer:
                    self._changes[schema, writer] += 1

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


listener = cache(Listener)
