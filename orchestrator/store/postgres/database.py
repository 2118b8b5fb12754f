"""Statements and transactions on one board's schema or, given no board, on the common schema.

A board's writers take turns on an advisory lock, as SQLite's writers do on the file. So a check made before a write is
as safe here: two links cannot make a cycle together, and events commit in the order of their ids.
"""

import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any, Literal

import psycopg

from orchestrator.store.database import MOST_LOOKED_UP, Column, Database
from orchestrator.store.postgres.connections import COMMON_SCHEMA, Connection, Server, borrowed, explained, listener
from orchestrator.store.search_index import Index

LOCK_CLASS = 0x7472_6961
_OUTAGE_SECONDS = 120
_MANY_ROWS = 256
_INSERTION = re.compile(r"INSERT INTO (\w+) ")


def schema_name(slug: str | None) -> str:
    # PostgreSQL cuts a name at 63 bytes.
    if slug and len(slug) > 50:
        slug = f"{slug[:42]}+{zlib.crc32(slug.encode()):08x}"
    return f"{COMMON_SCHEMA}_{slug}" if slug else COMMON_SCHEMA


def lock_key(name: str) -> str:
    return f"{LOCK_CLASS}, {zlib.crc32(name.encode()) >> 1}"


@lru_cache(maxsize=1024)
def _with_numbered_placeholders(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _run(connection: Connection, sql: str, values: Sequence[Any]) -> list[Any]:
    cursor = connection.execute(_with_numbered_placeholders(sql), values or None)
    return cursor.fetchall() if cursor.rownumber is not None else []


class PostgresDatabase(Database):
    spans_hosts = True

    def __init__(self, server: Server, slug: str | None = None, clock: Callable[[], float] = time.time) -> None:
        super().__init__(clock)
        self.server, self.slug, self.schema = server, slug, schema_name(slug)
        # Set only while a transaction is open.
        self.connection: Connection | None = None
        self._name = os.urandom(8).hex()
        self._highest_ids: dict[str, int] = {}
        self._inserted: Counter[str] = Counter()
        self._listener = listener(server.url)

    def close(self) -> None:
        super().close()
        self._listener.leave(self.schema, self._name)

    def stored_index(self) -> "Index":
        return SchemaIndex(self)

    def has_stored_index(self) -> bool:
        # An error here would end the caller's transaction, and an older board has no such table.
        may_read = self.value("SELECT has_table_privilege(to_regclass('triago_search_position'), 'SELECT')")
        return bool(may_read and self.value("SELECT 1 FROM triago_search_position"))

    def delete_stored_index(self) -> None:
        """The server's tables are never damaged, and they go with the board's schema."""

    def highest_id_ever(self, table: str) -> int:
        sql = """SELECT last_value FROM pg_sequences WHERE schemaname = ? AND sequencename = ?"""
        return int(self.value(sql, [self.schema, f"{table}_id_seq"]) or 0)

    def is_among(self, column: str, numbers: Sequence[int]) -> tuple[str, Any]:
        if len(numbers) <= MOST_LOOKED_UP:
            return f"{column} = ANY(CAST(? AS BIGINT[]))", list(numbers)
        flags = bytearray(max(numbers))
        for number in numbers:
            flags[number - 1] = 1
        return f"SUBSTR(CAST(? AS BYTEA), CAST({column} AS INTEGER), 1) > '\\x00'", flags

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        if self.connection is None:
            with borrowed(self.server, self.schema, lambda connection: _run(connection, sql, values)) as (_, rows):
                return rows
        with explained(self.server):
            return _run(self.connection, sql, values)

    def columns(self, table: str) -> dict[str, Column]:
        rows = self.rows(
            """SELECT attname, atttypid = 'bigint'::regtype, atttypid = 'text'::regtype, attnotnull,
                      pg_get_expr(adbin, adrelid), UPPER(format_type(atttypid, NULL))
               FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
               WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped
               AND attname <> 'rowid' ORDER BY attnum""",
            [table],
        )
        return {name: Column(*facts) for name, *facts in rows}

    def check(self, how: Literal["quick_check", "integrity_check"]) -> None:
        """The server looks after its own files."""

    def wait_out_outages(self) -> None:
        self.server = replace(self.server, patience=max(self.server.patience, _OUTAGE_SECONDS))

    def enqueue(self, runner: str, run_id: int) -> None:
        # Procrastinate is slow to import, and only a dispatcher needs it.
        from orchestrator.store.postgres.deliveries import enqueue

        assert self.connection
        enqueue(self.server, self.connection, self.slug, runner, run_id)

    def reserve_id(self, table: str, row_id: int) -> None:
        self._highest_ids[table] = max(row_id, self._highest_ids.get(table, 0))

    def write(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        # Sequences are moved at the first statement that brings no id of its own, so an import pays for it once.
        if self._highest_ids and '("id"' not in sql:
            self._move_sequences()
        if insertion := _INSERTION.match(sql):
            self._note_growth(insertion[1])
        return super().write(sql, values)

    def _note_growth(self, table: str) -> None:
        """Refresh a table's statistics during a large import, or the server keeps scanning it as if it were small."""
        self._inserted[table] += 1
        if (count := self._inserted[table]) >= _MANY_ROWS and count.bit_count() == 1:
            known = self.value("SELECT reltuples FROM pg_class WHERE oid = to_regclass(?)", [table])
            if count > known:
                self.rows(f"ANALYZE {table}")

    def _move_sequences(self) -> None:
        while self._highest_ids:
            table, row_id = self._highest_ids.popitem()
            self.rows(
                "SELECT setval(s, GREATEST(?, nextval(s))) FROM pg_get_serial_sequence(?, 'id') s", [row_id, table]
            )

    def snapshot(self) -> AbstractContextManager[None]:
        return self._begun("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "COMMIT")

    def _exclusive(self) -> AbstractContextManager[None]:
        # A transaction that changed nothing wakes nobody.
        if_changed = "WHERE pg_current_xact_id_if_assigned() IS NOT NULL"
        tell = f"SELECT pg_notify('triago', '{self.schema} {self._name}') {if_changed}"
        return self._begun(self._beginning, f"{tell}; COMMIT")

    def rehearsal(self) -> AbstractContextManager[None]:
        """A write transaction that is rolled back, together with every transaction inside it."""
        return self._begun(self._beginning, "ROLLBACK")

    @contextmanager
    def read_only(self, prepare: Callable[["PostgresDatabase"], None]) -> Iterator[None]:
        """A snapshot in which `prepare` may first make temporary tables. They are gone at its end."""
        with self._begun("BEGIN ISOLATION LEVEL REPEATABLE READ READ WRITE", "ROLLBACK"):
            prepare(self)
            self.rows("SET TRANSACTION READ ONLY")
            yield

    @property
    def _beginning(self) -> str:
        # The time limit frees the board from a process that was frozen in the middle of a write.
        return (
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '50s'; "
            f"SELECT pg_advisory_xact_lock({lock_key(self.schema)})"
        )

    @contextmanager
    def _begun(self, begin: str, end: str) -> Iterator[None]:
        if self.connection:
            with explained(self.server), self.connection.transaction():
                yield
            return
        with borrowed(self.server, self.schema, lambda one: one.execute(begin, prepare=False)) as (connection, _):
            self.connection = connection
            try:
                yield
                self._move_sequences()
                with explained(self.server):
                    connection.execute(end, prepare=False)
            except BaseException:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise
            finally:
                self.connection, self._highest_ids, self._inserted = None, {}, Counter()

    def outside_changes(self) -> int:
        return self._listener.changes(self.schema, self._name)

    def version(self) -> tuple[None, int]:
        """As a Watch. A schema has no file that could be replaced."""
        return None, self.outside_changes()


# A tsvector holds 1 MB. Only a body of nearly that size in which no word repeats comes near it.
_MOST_BYTES = 1_000_000
# The planner cannot see the words of a query that comes from a join, and would read every card for each word.
_PLANNING = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan"


class _IndexDatabase(PostgresDatabase):
    """Takes turns only with others that update the index, and wakes no dispatcher."""

    def _exclusive(self) -> AbstractContextManager[None]:
        turn = f"SELECT pg_advisory_xact_lock({lock_key(f'{self.schema} search')})"
        patience = "SET LOCAL idle_in_transaction_session_timeout = '50s'"
        return self._begun(f"BEGIN ISOLATION LEVEL READ COMMITTED; {patience}; {turn}", "COMMIT")

    def snapshot(self) -> AbstractContextManager[None]:
        return self._begun(f"BEGIN READ ONLY; {_PLANNING}", "COMMIT")


class SchemaIndex(Index):
    """It has a connection of its own, since the caller's may be in a snapshot that cannot write."""

    position_of = "STRPOS"

    def __init__(self, board: PostgresDatabase) -> None:
        super().__init__(_IndexDatabase(board.server, board.slug))

    def board(self) -> AbstractContextManager[Database]:
        return nullcontext(self.db)

    def match(self, query: str) -> str:
        return f"s.words @@ CAST({query} AS TSQUERY)"

    def query(self, groups: Iterable[Iterable[str]], *, prefix: bool = False) -> str:
        return " & ".join("(" + " | ".join(f"'{word}'{':*' * prefix}" for word in group) + ")" for group in groups)

    def pairs(self) -> str:
        return "json_each_text(CAST(? AS JSON))"

    def insert_texts(self, texts: Mapping[int, str]) -> None:
        self.insert("triago_search", [(number, text, _vector(text)) for number, text in texts.items()])

    def _rows(self, sql: str, values: Sequence[Any]) -> list[Any]:
        with self.db.snapshot():
            return self.db.rows(sql, values)


def _vector(text: str) -> str:
    return " ".join(dict.fromkeys(text.split())).encode()[:_MOST_BYTES].decode(errors="ignore")
