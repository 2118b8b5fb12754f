"""Core tables that another version of Hermes made: the columns that a newer one adds, and what an older one lacks.

A board may or may not have them, and Hermes may add one while Triago runs, so they are looked up at each use.
"""

import re
from collections.abc import Iterable
from typing import Any

from orchestrator.store.database import Column, Database, quoted
from orchestrator.store.schema import CORE_TABLES, SERIAL, core_table

PROVIDER, EFFORT, CONTRACT = "provider_override", "reasoning_effort", "completion_contract"
# With this, Hermes tells a worker from a later process with the same pid. It is declared INTEGER, and holds text.
WORKER_FINGERPRINT = "worker_started_at"

# Matches the columns that describe one row's identity or progress, and so are not copied to another row. Names are all
# that there is to go by. A completion contract can demand a pull request, which is the root's to deliver.
_NOT_INHERITED = {
    "tasks": (
        rf"(worker|claim|last|current|block|review|consecutive)_.*|{CONTRACT}"
        r"|(.*_)?(at|until|expires|id|uuid|key|token|digest|hash|count|error|result|state|status)"
    ),
    "kanban_notify_subs": r"last_.*|.*_(at|until|count|failures)",
}
_LITERAL = r"-?\d{1,18}(?:\.\d{1,18})?|'[\w .,:/{}\[\]+-]{0,200}'"
_DEFINITION = rf"(?a)(TEXT|INTEGER|REAL)((?: NOT NULL)? DEFAULT (?:{_LITERAL}))?"
# Leaves out the names that either database keeps for itself.
_NAME = r"(?!(rowid|oid|tableoid|ctid|[cx]m(in|ax))$)[a-z][a-z0-9_]{0,62}"
_ON_POSTGRES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "TEXT": "TEXT"}
_HOLDS: dict[str, tuple[type, ...]] = {"INTEGER": (int,), "REAL": (int, float), "TEXT": (object,)}


def extra_columns(db: Database, table: str) -> dict[str, Column]:
    if table not in CORE_TABLES:
        return {}
    return {name: column for name, column in db.columns(table).items() if name not in CORE_TABLES[table]}


def inherited_columns(db: Database, table: str) -> list[str]:
    """The quoted names of the extra columns that a subtask, or its subscription, takes from the root's."""
    return [quoted(name) for name in extra_columns(db, table) if not re.fullmatch(_NOT_INHERITED[table], name)]


def definition_of(column: Column) -> str:
    """A definition that `make_room` takes, such as "INTEGER NOT NULL DEFAULT 0". Only a constant default is kept."""
    is_whole = column.is_integer or re.search("BOOL|NUMERIC", column.declared)
    kind = "INTEGER" if is_whole else "REAL" if re.search("REAL|FLOA|DOUB", column.declared) else "TEXT"
    # PostgreSQL writes a default with its type, as in 'notify'::text.
    default = re.sub(r"::[a-z ]+$", "", column.default or "")
    whole = f"{kind}{' NOT NULL' if column.not_null else ''} DEFAULT {default}"
    return whole if re.fullmatch(_DEFINITION, whole) else kind


def can_add(name: str, definition: object) -> bool:
    """Whether a name and a definition that came from a file are safe to put in a statement."""
    return bool(re.fullmatch(_NAME, name) and isinstance(definition, str) and re.fullmatch(_DEFINITION, definition))


def make_room(db: Database, table: str, name: str, definition: str, values: Iterable[Any]) -> None:
    """Give a table a column that can hold these values, inside the caller's transaction.

    SQLite holds anything in any column. On PostgreSQL, a number column that would refuse one of them becomes text.
    """
    present = db.columns(table).get(name)
    kind, _, rest = (definition_of(present) if present else definition).partition(" ")
    has_text_default = bool(re.search(r"DEFAULT '(?!-?\d+')", rest))
    fits = not has_text_default and all(isinstance(value, _HOLDS[kind]) for value in values if value is not None)
    if db.enforces_types:
        kind = _ON_POSTGRES[kind] if fits else "TEXT"
    if present is None:
        db.write(f"ALTER TABLE {table} ADD COLUMN {quoted(name)} {kind} {rest}")
    elif db.enforces_types and kind == "TEXT" and not present.is_text:
        db.write(f"ALTER TABLE {table} ALTER COLUMN {quoted(name)} TYPE TEXT")


# Boards whose core tables an older Hermes made. Such a table may be missing, lack columns, or have text where numbers
# belong: as the ids of events, comments and runs, and as a subscription's cursor. A read sees the table through a view,
# and the first write converts it. Both take their values from `_selection`, so they agree. A row's new id is its rowid,
# which keeps the rows in the order of their making.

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
