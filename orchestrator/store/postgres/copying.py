"""Copies a SQLite board onto a server, and compares every row before it commits."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from orchestrator.domain.problem import Conflict, StoreError
from orchestrator.store.backend import Copied
from orchestrator.store.database import Column, Database, quoted
from orchestrator.store.extra_columns import definition_of, extra_columns, make_room
from orchestrator.store.postgres.connections import Server, explained
from orchestrator.store.postgres.database import PostgresDatabase
from orchestrator.store.postgres.schema import migrate_board, migrate_common
from orchestrator.store.sqlite import SqliteDatabase
from orchestrator.store.store import Store
from orchestrator.store.tables import ALL_TABLES
from orchestrator.store.values import for_postgres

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
                remedy = "To add these to them, use `triago export` and `import`."
                raise Conflict(f"{server}, board {slug} already has tasks. {remedy}")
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
            values = (value for (value,) in source.rows(f"SELECT {quoted(name)} FROM {table}"))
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
