"""Boards whose core tables an older Hermes made.

Such a table may be missing, lack columns, or have text where numbers belong: as the ids of events, comments and runs,
and as a subscription's cursor. A read sees the table through a view, and the first write converts it. Both take their
values from `_selection`, so they agree. A row's new id is its rowid, which keeps the rows in the order of their making.
"""

from orchestrator.store.database import Database, quoted
from orchestrator.store.schema import CORE_TABLES, SERIAL, core_table

# Each column that holds the id of a numbered row, with that row's table.
_REFERENCES = {
    ("tasks", "current_run_id"): "task_runs",
    ("task_events", "run_id"): "task_runs",
    ("kanban_notify_subs", "last_event_id"): "task_events",
}
_FORMER_NAMES = {"consecutive_failures": "spawn_failures", "last_failure_error": "last_spawn_error"}


def emulate_core_tables(db: Database) -> None:
    """Hide each outdated table behind a temporary table or view, which belongs to this connection alone."""
    for table in CORE_TABLES:
        if not _types(db, table):
            db.rows(core_table(table).replace("CREATE TABLE", "CREATE TEMP TABLE", 1))
        elif _changes(db, table):
            columns = ", ".join(f"{value} AS {quoted(name)}" for name, value in _selection(db, table).items())
            db.rows(f"CREATE TEMP VIEW {table} AS SELECT old.rowid AS rowid, {columns} FROM main.{table} old")


def upgrade_core_tables(db: Database) -> None:
    """Create or convert the core tables, inside the caller's transaction."""
    # A reference is translated by looking up its old id, so the tables that are referred to come last.
    last = ("task_events", "task_runs")
    for table in sorted(CORE_TABLES, key=lambda table: last.index(table) if table in last else -1):
        if not _types(db, table):
            db.write(core_table(table))
        elif _has_text_ids(db, table):
            _rebuild(db, table)
        else:
            _alter(db, table)


def needs_new_ids(db: Database) -> bool:
    return any(_has_text_ids(db, table) for table in CORE_TABLES)


def _types(db: Database, table: str) -> dict[str, str]:
    """Each column's declared type, in the file itself."""
    return dict(db.rows("SELECT name, UPPER(type) FROM pragma_table_info(?, 'main')", [table]))


def _has_text_ids(db: Database, table: str) -> bool:
    types = _types(db, table)
    if table == "kanban_notify_subs":
        return types.get("last_event_id", "INTEGER") != "INTEGER"
    # SQLite numbers new rows only in a column that is exactly an INTEGER PRIMARY KEY.
    keys = db.rows("SELECT name, UPPER(type) FROM pragma_table_info(?, 'main') WHERE pk", [table])
    return bool(types) and CORE_TABLES[table].get("id") == SERIAL and keys != [("id", "INTEGER")]


def _default(definition: str) -> str:
    if "DEFAULT" in definition:
        return definition.partition("DEFAULT ")[2]
    if "NOT NULL" in definition:
        return "''" if definition.startswith("TEXT") else "0"
    return "NULL"


def _changes(db: Database, table: str) -> dict[str, str]:
    """An expression on the row `old`, for each column that is missing or that needs another value."""
    present, changes = _types(db, table), {}
    for name, definition in CORE_TABLES[table].items():
        target, default = _REFERENCES.get((table, name)), _default(definition)
        if definition == SERIAL and _has_text_ids(db, table):
            changes[name] = "old.rowid"
        elif name not in present:
            former = _FORMER_NAMES.get(name)
            changes[name] = f"COALESCE(old.{former}, {default})" if former in present else default
        elif target and _has_text_ids(db, target) and "id" in _types(db, target):
            # A newer program that added a row to such a table left its id NULL, and refers to it by its rowid.
            by_id = f"SELECT rowid FROM main.{target} WHERE id = CAST(old.{name} AS TEXT)"
            by_rowid = f"SELECT rowid FROM main.{target} WHERE rowid = old.{name} AND id IS NULL"
            changes[name] = f"CAST(COALESCE(({by_id}), ({by_rowid}), {default}) AS INTEGER)"
        elif name == "last_event_id" and _has_text_ids(db, table):
            changes[name] = f"CAST(COALESCE(old.{name}, 0) AS INTEGER)"
    return changes


def _selection(db: Database, table: str) -> dict[str, str]:
    """An expression for every column of the converted table, including those that another program added."""
    return {name: f"old.{quoted(name)}" for name in _types(db, table)} | _changes(db, table)


def _alter(db: Database, table: str) -> None:
    present = _types(db, table)
    for name, value in _changes(db, table).items():
        definition = CORE_TABLES[table][name]
        if name not in present:
            lacks_default = "NOT NULL" in definition and "DEFAULT" not in definition
            db.write(f"ALTER TABLE {table} ADD COLUMN {name} {definition}{f' DEFAULT {value}' * lacks_default}")
        if value != _default(definition):
            db.write(f"UPDATE {table} AS old SET {name} = {value}")


def _rebuild(db: Database, table: str) -> None:
    """SQLite cannot change a column's type, so the rows are copied to a new table that then takes the name."""
    selection, core = _selection(db, table), CORE_TABLES[table]
    sql = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND type IN ('index', 'trigger') AND sql IS NOT NULL"
    attached = db.rows(sql, [table])
    db.write(core_table(table).replace(table, "triago_rebuilt", 1))
    for name, kind, default in db.rows("SELECT name, type, dflt_value FROM pragma_table_info(?, 'main')", [table]):
        if name not in core:
            db.write(f"ALTER TABLE triago_rebuilt ADD COLUMN {quoted(name)} {kind} DEFAULT ({default or 'NULL'})")
    names = ", ".join(map(quoted, selection))
    values = ", ".join(f"COALESCE({value}, {_default(core.get(name, ''))})" for name, value in selection.items())
    # Only a subscription can be ignored here, and only if the old table has it twice.
    db.write(f"INSERT OR IGNORE INTO triago_rebuilt ({names}) SELECT {values} FROM {table} old ORDER BY old.rowid")
    db.write(f"DROP TABLE {table}")
    # Otherwise the renaming fails if another program's view reads the table that has just been dropped.
    db.write("PRAGMA legacy_alter_table = ON")
    db.write(f"ALTER TABLE triago_rebuilt RENAME TO {table}")
    db.write("PRAGMA legacy_alter_table = OFF")
    for (statement,) in attached:
        db.write(statement)
