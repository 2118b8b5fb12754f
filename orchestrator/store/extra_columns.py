"""The columns of the core tables that Hermes 0.19.0 lacks. A newer Hermes adds some with most releases.

A board may or may not have them, and Hermes may add one while Triago runs, so they are looked up at each use.
"""

import re
from collections.abc import Iterable
from typing import Any

from orchestrator.store.database import Column, Database, quoted
from orchestrator.store.schema import CORE_TABLES

PROVIDER, EFFORT, CONTRACT = "provider_override", "reasoning_effort", "completion_contract"
# With this, Hermes tells a worker from a later process with the same pid. It is declared INTEGER, and holds text.
WORKER_FINGERPRINT = "worker_started_at"

# Matches the columns that describe one row's identity or progress, and so are not copied to another row. Names are all
# that there is to go by. A completion contract can demand a pull request, which is the root's to deliver.
_NOT_INHERITED = {
    "tasks": re.compile(
        rf"(worker|claim|last|current|block|review|consecutive)_.*|{CONTRACT}"
        r"|(.*_)?(at|until|expires|id|uuid|key|token|digest|hash|count|error|result|state|status)"
    ),
    "kanban_notify_subs": re.compile(r"last_.*|.*_(at|until|count|failures)"),
}
_LITERAL = r"-?\d{1,18}(?:\.\d{1,18})?|'[\w .,:/{}\[\]+-]{0,200}'"
_DEFINITION = re.compile(rf"(TEXT|INTEGER|REAL)((?: NOT NULL)? DEFAULT (?:{_LITERAL}))?", re.ASCII)
# Leaves out the names that either database keeps for itself.
_NAME = re.compile(r"(?!(rowid|oid|tableoid|ctid|[cx]m(in|ax))$)[a-z][a-z0-9_]{0,62}")
_ON_POSTGRES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "TEXT": "TEXT"}
_HOLDS: dict[str, tuple[type, ...]] = {"INTEGER": (int,), "REAL": (int, float), "TEXT": (object,)}


def extra_columns(db: Database, table: str) -> dict[str, Column]:
    if table not in CORE_TABLES:
        return {}
    return {name: column for name, column in db.columns(table).items() if name not in CORE_TABLES[table]}


def inherited_columns(db: Database, table: str) -> list[str]:
    """The quoted names of the extra columns that a subtask, or its subscription, takes from the root's."""
    return [quoted(name) for name in extra_columns(db, table) if not _NOT_INHERITED[table].fullmatch(name)]


def definition_of(column: Column) -> str:
    """A definition that `make_room` takes, such as "INTEGER NOT NULL DEFAULT 0". Only a constant default is kept."""
    is_whole = column.is_integer or re.search("BOOL|NUMERIC", column.declared)
    kind = "INTEGER" if is_whole else "REAL" if re.search("REAL|FLOA|DOUB", column.declared) else "TEXT"
    # PostgreSQL writes a default with its type, as in 'notify'::text.
    default = re.sub(r"::[a-z ]+$", "", column.default or "")
    whole = f"{kind}{' NOT NULL' if column.not_null else ''} DEFAULT {default}"
    return whole if _DEFINITION.fullmatch(whole) else kind


def can_add(name: str, definition: object) -> bool:
    """Whether a name and a definition that came from a file are safe to put in a statement."""
    return bool(_NAME.fullmatch(name) and isinstance(definition, str) and _DEFINITION.fullmatch(definition))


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
