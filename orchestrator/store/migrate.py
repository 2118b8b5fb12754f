"""Brings a board file up to date for writing, or makes it readable as it is."""

import re

from orchestrator.errors import StoreError
from orchestrator.store.schema import CORE_INDEXES, CORE_TABLES, MIGRATIONS, core_table
from orchestrator.store.sqlite import SqliteDatabase

_CHECKED_BYTES = 8 * 1024 * 1024
_ESSENTIAL = {"id", "title", "status", "created_at"}


def prepare_for_writing(db: SqliteDatabase) -> None:
    # FULL makes an acknowledged commit survive power loss; macOS needs fullfsync for that.
    db.rows("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
    # Taken only as it is needed. With the default 2 MB, a large import keeps rereading its own indexes.
    db.rows("PRAGMA cache_size = -131072")
    is_current = _version(db) == len(MIGRATIONS)
    # Checking takes about 2 ms a megabyte, so a large board is checked only before it is migrated.
    if (
        not is_current
        or db.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size") < _CHECKED_BYTES
    ):
        db.check("quick_check")
    if is_current:
        return
    _core_columns(db)
    db.use_wal()
    with db.transaction():
        _complete_core(db)
        for version, statements in enumerate(MIGRATIONS[_version(db) :], _version(db) + 1):
            for statement in statements:
                db.write(statement)
            db.insert("triago_migrations", version=version)


def prepare_for_reading(db: SqliteDatabase) -> None:
    """Reads never write, so what a Hermes board lacks is stood in for by empty temporary tables."""
    version = _version(db)
    if 0 < version < len(MIGRATIONS):
        prepare_for_writing(db)
    elif version == 0:
        db.rows("PRAGMA temp_store = MEMORY")
        for table, present in _core_columns(db).items():
            if not present:
                db.rows(_temporary(core_table(table)))
            elif missing := [f"NULL AS {column}" for column in CORE_TABLES[table] if column not in present]:
                db.rows(f"CREATE TEMP VIEW {table} AS SELECT rowid, *, {', '.join(missing)} FROM main.{table}")
        for statements in MIGRATIONS:
            for statement in statements:
                if not re.match(r"CREATE (UNIQUE )?INDEX", statement):
                    db.rows(_temporary(statement))
    db.rows("PRAGMA query_only = ON")


def _temporary(statement: str) -> str:
    return statement.replace("CREATE TABLE", "CREATE TEMP TABLE", 1)


def _version(db: SqliteDatabase) -> int:
    if not db.value("SELECT 1 FROM sqlite_master WHERE name = 'triago_migrations'"):
        return 0
    version = int(db.value("SELECT MAX(version) FROM triago_migrations") or 0)
    if version > len(MIGRATIONS):
        raise StoreError(f"{db.path} was written by a newer Triago (format {version}). Upgrade Triago to open it.")
    return version


def _core_columns(db: SqliteDatabase) -> dict[str, set[str]]:
    found = {table: {row[1] for row in db.rows(f"PRAGMA table_info({table})")} for table in CORE_TABLES}
    if found["tasks"] and not found["tasks"] >= _ESSENTIAL:
        raise db.damaged("its tasks table is another program's")
    return found


def _complete_core(db: SqliteDatabase) -> None:
    """A board from an older Hermes lacks later tables and columns."""
    for table, present in _core_columns(db).items():
        if not present:
            db.write(core_table(table))
            continue
        for column, kind in CORE_TABLES[table].items():
            if column not in present:
                db.write(f"ALTER TABLE {table} ADD COLUMN {column} {kind}")
    for name, columns in CORE_INDEXES.items():
        db.write(f"CREATE INDEX IF NOT EXISTS {name} ON {columns}")
