"""Statements for export and import.

They use whatever columns a table has, so that a column added by a newer Hermes survives an export.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from orchestrator.store.database import Column, Database, batches, from_column, marks, quoted
from orchestrator.store.hermes_versions import definition_of, extra_columns, make_room
from orchestrator.store.schema import CORE_TABLES, MIGRATIONS, backfills, filled_tables
from orchestrator.store.values import for_postgres

# These are not exported, because they describe one file, one machine or live processes.
_LOCAL = {"triago_migrations", "triago_formats", "triago_graces", "triago_leases", "triago_workers"}
_LOCAL |= {"triago_fallbacks", "triago_followed", "triago_outbox", "triago_restored_calls", "triago_project"}
_LOCAL |= {"triago_merge_queue", "triago_followings", "triago_told", "triago_jobs"}
_OURS = re.findall(r"CREATE TABLE (\w+)", " ".join(statement for step in MIGRATIONS for statement in step))
ALL_TABLES = (*CORE_TABLES, *_OURS)
TABLES = tuple(table for table in ALL_TABLES if table not in _LOCAL)

Row = dict[str, Any]


class Tables:
    """Whole tables. Names in the SQL come from TABLES and the board's columns, except in `make_room`."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._columns: dict[str, dict[str, Column]] = {}

    def columns(self, table: str) -> dict[str, Column]:
        if table not in TABLES:
            raise KeyError(table)
        if table not in self._columns:
            self._columns[table] = self._db.columns(table)
        return self._columns[table]

    def extra_definitions(self) -> dict[str, dict[str, str]]:
        """The definition of each column that another program has added to a core table, by table."""
        found = {table: extra_columns(self._db, table) for table in CORE_TABLES}
        return {table: {name: definition_of(c) for name, c in extra.items()} for table, extra in found.items() if extra}

    def make_room(self, table: str, name: str, definition: str, values: Iterable[Any]) -> None:
        """Add a column if the table lacks it. The caller must have asked `hermes_versions.can_add`."""
        make_room(self._db, table, name, definition, values)
        self._columns.pop(table, None)

    def is_numbered(self, table: str) -> bool:
        return table != "tasks" and "id" in self.columns(table)

    def rows(self, table: str) -> Iterator[Row]:
        """Tasks and numbered rows come in the order in which they were made; other rows by their first columns.

        Values come as they are stored, even if they are malformed. Call it inside a transaction.
        """
        names = list(self.columns(table))
        if table == "tasks":
            order = "rowid"
        elif self.is_numbered(table):
            order = "id"
        else:
            order = "1, 2" if len(names) > 1 else "1"
        for row in self._db.stored_rows(f"SELECT {', '.join(map(quoted, names))} FROM {table} ORDER BY {order}"):
            yield dict(zip(names, row, strict=True))

    def last_id(self, table: str) -> int:
        return int(self._db.value(f"SELECT MAX(id) FROM {table}") or 0) if self.is_numbered(table) else 0

    def insert(self, table: str, row: Row) -> bool:
        """False if the row's key is taken. A column gets its default if it is missing, or is a forbidden NULL."""
        names = [
            name
            for name, column in self.columns(table).items()
            if row.get(name) is not None or (name in row and column.has_default and not column.not_null)
        ]
        sql = f"""INSERT INTO {table} ({", ".join(map(quoted, names))}) VALUES ({marks(names)})
                  ON CONFLICT DO NOTHING RETURNING 1"""
        if table == "tasks":
            self._db.touched.add(row["id"])
        if self.is_numbered(table) and row.get("id"):
            self._db.reserve_id(table, row["id"])
        values = [row[name] for name in names]
        if self._db.enforces_types:
            columns = self.columns(table)
            values = [for_postgres(table, name, row[name], columns[name].sql_type) for name in names]
        return bool(self._db.write(sql, values))

    def backfilled(self, exported: dict[str, list[Row]], version: int) -> dict[str, list[Row]]:
        """The tables that backfills change in an export of this format. Call it on an empty board in memory."""
        if not (fills := backfills(version)):
            return {}
        filled, used = filled_tables(fills), set(re.findall(r"\w+", " ".join(fills)))
        with self._db.transaction():
            for table in used.intersection(TABLES):
                for row in exported[table]:
                    self.insert(table, row)
            for statement in fills:
                self._db.write(statement)
            return {table: list(self.rows(table)) for table in filled.intersection(TABLES)}


class Imports:
    """Where each imported card came from, and the statements on links that only an import needs."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.tables = Tables(db)

    def has(self, task_id: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM triago_imports WHERE task_id = ?", [task_id]))

    def newest(self) -> str | None:
        # Otherwise a board with no imports would be read to its end.
        if not self._db.value("SELECT 1 FROM triago_imports LIMIT 1"):
            return None
        sql = "SELECT id FROM tasks t WHERE EXISTS (SELECT 1 FROM triago_imports WHERE task_id = t.id)"
        task_id: str | None = self._db.value(f"{sql} ORDER BY rowid DESC LIMIT 1")
        return task_id

    def add(self, task_id: str, origin: str) -> None:
        """A task keeps its first origin."""
        self._db.write("INSERT INTO triago_imports VALUES (?, ?) ON CONFLICT DO NOTHING", [task_id, origin])

    def replace_origin(self, task_id: str, origin: str) -> None:
        self._db.write("UPDATE triago_imports SET origin = ? WHERE task_id = ?", [origin, task_id])

    def tasks_from(self, origins: Iterable[str]) -> dict[str, str]:
        """The task of each of these origins that has one."""
        sql = "SELECT origin, task_id FROM triago_imports WHERE origin IN ({})"
        return dict(self._of_existing_tasks(sql, origins, "triago_imports"))

    def references(self, names: Iterable[str]) -> list[tuple[str, str, str]]:
        """Every (task, name, relation) with one of these names."""
        sql = "SELECT task_id, name, relation FROM triago_references WHERE name IN ({})"
        return list(self._of_existing_tasks(sql, names, "triago_references"))

    def _of_existing_tasks(self, sql: str, keys: Iterable[str], table: str) -> Iterator[Any]:
        # Sorted keys keep a large import within the database's page cache.
        for batch in batches(sorted(set(keys))):
            exists = f" AND (SELECT 1 FROM tasks t WHERE t.id = {table}.task_id) = 1"
            yield from self._db.rows(sql.format(marks(batch)) + exists, batch)

    def add_references(self, rows: Iterable[tuple[str, str, str]]) -> None:
        for batch in batches(sorted(set(rows))):
            sql = f"INSERT INTO triago_references VALUES {', '.join(['(?, ?, ?)'] * len(batch))} ON CONFLICT DO NOTHING"
            self._db.write(sql, [value for row in batch for value in row])

    def prerequisites_ever(self, task_id: str) -> set[str]:
        """What a task waits for, and what its events say that it once did."""
        found = set(self._db.column("SELECT parent_id FROM task_links WHERE child_id = ?", [task_id]))
        sql = "SELECT payload FROM task_events WHERE task_id = ? AND kind IN ('created', 'linked', 'unlinked')"
        for payload in map(from_column, self._db.column(sql, [task_id])):
            if isinstance(payload, dict):
                earlier = payload.get("parents")
                found.update(map(str, earlier if isinstance(earlier, list) else [payload.get("parent")]))
        return found

    def links(self) -> list[tuple[str, str]]:
        """Every (prerequisite, waiter) on the board."""
        return self._db.rows("SELECT parent_id, child_id FROM task_links")

    def link(self, prerequisite_id: str, waiter_id: str) -> None:
        """Links.add without its walk of the graph, for a caller that has ruled out cycles in this transaction."""
        sql = "INSERT INTO task_links (parent_id, child_id) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._db.write(sql, [prerequisite_id, waiter_id])
