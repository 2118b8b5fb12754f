"""Connections to the server, borrowed for one statement or transaction, and their failures put into words.

Nobody keeps one between transactions, so whatever runs for days carries on after an outage.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from orchestrator.errors import ConfigError, InvalidInput, StoreError
from orchestrator.store.place import Server

T = TypeVar("T")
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
_WILL_NOT_PASS = re.compile(r"authentication failed|no password supplied|does not exist|pg_hba")

# By URL, each with the schema that it was last used for. All boards share them, or each would cost a connection.
_idle: defaultdict[str, list[tuple[Connection, str]]] = defaultdict(list)


@cache
def _parts(server: Server) -> dict[str, Any]:
    # The library's message would quote the URL, and a misread password would be quoted as a host or a port.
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


def address(server: Server) -> str:
    parts = _parts(server)
    where = ":".join(str(parts[name]) for name in ("host", "port") if name in parts)
    return f"postgresql://{where}/{parts.get('dbname', '')}"


def conninfo(server: Server, schema: str = COMMON_SCHEMA) -> str:
    parts = _parts(server)
    options = f"{_SESSION} {parts.get('options', '')} -c search_path={_search_path(schema)}"
    return make_conninfo(**_CLIENT | parts | {"options": options, "client_encoding": "UTF8"})


def _search_path(schema: str) -> str:
    return f'"{schema}",{COMMON_SCHEMA}'


def credentials(server: Server) -> tuple[str, str]:
    """All that a process needs to connect without our environment, and the password in it."""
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
            if time.monotonic() >= deadline or _WILL_NOT_PASS.search(str(error)):
                raise _failure(server, error) from None
            time.sleep(1)


@contextmanager
def borrowed(server: Server, schema: str, first: Callable[[Connection], T]) -> Iterator[tuple[Connection, T]]:
    """A connection, and the result of `first`. That is tried again if the connection had died while it lay idle."""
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
    return StoreError(f"Cannot use {address(server)}: {_first_line(error)}.")


def _first_line(error: psycopg.Error) -> str:
    return " ".join(str(error).strip().partition("\n")[0].split()).rstrip(".")
