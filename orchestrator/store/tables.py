"""Statements on whole tables, by whatever columns they have, so that an export survives new ones."""

import re
from collections.abc import Iterator
from typing import Any

from orchestrator.store.database import Column, Database
from orchestrator.store.schema import CORE_TABLES, MIGRATIONS

VERSION = len(MIGRATIONS)
# These describe one file, one machine or live processes.
_LOCAL = {"triago_migrations", "triago_formats", "triago_graces", "triago_leases", "triago_workers"}
_LOCAL |= {"triago_followed", "triago_outbox"}
_OURS = re.findall(r"CREATE TABLE (\w+)", " ".join(statement for step in MIGRATIONS for statement in step))
ALL_TABLES = (*CORE_TABLES, *_OURS)
TABLES = tuple(table for table in ALL_TABLES if table not in _LOCAL)

Row = dict[str, Any]


class Tables:
    """Names reach a statement only from TABLES and from the board's own columns, never from a file."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._columns: dict[str, dict[str, Column]] = {}

    def columns(self, table: str) -> dict[str, Column]:
        if table not in TABLES:
            raise KeyError(table)
        if table not in self._columns:
            self._columns[table] = self._db.columns(table)
        return self._columns[table]

    def is_numbered(self, table: str) -> bool:
        return table != "tasks" and "id" in self.columns(table)

    def rows(self, table: str) -> Iterator[Row]:
        """In the order in which they were made, where that matters."""
        names = list(self.columns(table))
        order = "rowid" if table == "tasks" else "id" if self.is_numbered(table) else "1, 2" if names[1:] else "1"
        for row in self._db.rows(f"SELECT {', '.join(map(quoted, names))} FROM {table} ORDER BY {order}"):
            yield dict(zip(names, row, strict=True))

    def last_id(self, table: str) -> int:
        return int(self._db.value(f"SELECT MAX(id) FROM {table}") or 0) if self.is_numbered(table) else 0

    def insert(self, table: str, row: Row) -> bool:
        """False if its key was taken. A column that is left out, or may not be NULL and is, gets its default."""
        names = [
            name
            for name, column in self.columns(table).items()
            if row.get(name) is not None or (name in row and column.has_default and not column.not_null)
        ]
        sql = f"""INSERT INTO {table} ({", ".join(map(quoted, names))}) VALUES ({", ".join("?" * len(names))})
                  ON CONFLICT DO NOTHING RETURNING 1"""
        if table == "tasks":
            self._db.touched.add(row["id"])
        if self.is_numbered(table) and row.get("id"):
            self._db.reserve_id(table, row["id"])
        return bool(self._db.write(sql, [row[name] for name in names]))


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
