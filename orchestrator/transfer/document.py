"""Triago's JSON export: every table as a list of rows. This writes one, and checks one that is read."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from orchestrator.errors import InvalidInput
from orchestrator.store.database import Column
from orchestrator.store.store import Store
from orchestrator.store.tables import TABLES, VERSION, Row
from orchestrator.transfer.cycles import first_cycle
from orchestrator.transfer.item import check_count, located

_FORMAT = "triago"
_SURROGATE = re.compile("[\ud800-\udfff]")


def lines(store: Store) -> Iterator[str]:
    """One row a line, so that two exports can be compared with diff."""
    yield f'{{"format": "{_FORMAT}", "version": {VERSION}, "tables": {{'
    for table in TABLES:
        yield f'{"," if table != TABLES[0] else ""}\n"{table}": ['
        for number, row in enumerate(store.imports.tables.rows(table)):
            text = json.dumps(unclaimed(table, row), ensure_ascii=False, default=_bytes_in_json)
            yield f"{',' if number else ''}\n  {text}"
        yield "]"
    yield "\n}}\n"


def unclaimed(table: str, row: Row) -> Row:
    """A claim and its process belong to the machine that made them."""
    if table == "tasks" or (table == "task_runs" and row.get("ended_at") is None):
        row.update(dict.fromkeys(row.keys() & {"claim_lock", "claim_expires", "worker_pid"}))
    return row


def _bytes_in_json(value: bytes) -> str | dict[str, str]:
    """Another program may have stored text, or anything else, as a BLOB."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"hex": value.hex()}


def is_export(document: Any) -> bool:
    return isinstance(document, dict) and document.get("format") == _FORMAT


class Export:
    """A file's tables, with their shape checked."""

    def __init__(self, document: Any) -> None:
        if not is_export(document) or not isinstance(document.get("tables"), dict):
            raise InvalidInput("This is not a file that `triago export` wrote: it has no tables.")
        if not isinstance(version := document.get("version"), int):
            raise InvalidInput(f"The export's version is {version!r}, which is not a whole number.")
        if version > VERSION:
            raise InvalidInput(f"A newer Triago wrote this export (format {version}). Upgrade Triago to import it.")
        self.tables: dict[str, list[Row]] = {table: [] for table in TABLES} | document["tables"]
        for table, rows in self.tables.items():
            if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
                raise InvalidInput(f"The export's table {table} is not a list of rows.")
            if rows and table not in TABLES:
                raise InvalidInput(f"The export has a table that Triago does not import: {table}.")
        check_count(len(self.tables["tasks"]))

    def check_against(self, store: Store) -> None:
        """Text is not held to the limits on new cards: whatever was on a board must come back."""
        for table in TABLES:
            columns, ids = store.imports.tables.columns(table), set()
            required = [name for name, column in columns.items() if column.not_null and not column.has_default]
            for number, row in enumerate(self.tables[table], 1):
                with located(f"row {number} of {table}"):
                    for name, value in row.items():
                        if value is not None:
                            row[name] = _checked(name, value, columns.get(name))
                    if missing := [name for name in required if row.get(name) is None]:
                        raise InvalidInput(f"It has no {missing[0]}.")
                    if "id" in columns and row["id"] in ids:
                        raise InvalidInput(f"An earlier row has the id {row['id']} too.")
                    ids.add(row.get("id"))
        if cycle := first_cycle((row["parent_id"], row["child_id"]) for row in self.tables["task_links"]):
            raise InvalidInput(f"The export's links form a cycle: {' waits for '.join(cycle[:10])}.")


def _checked(name: str, value: Any, column: Column | None) -> Any:
    if isinstance(value, str) and not (column and column.is_integer):
        if value.isascii() or not _SURROGATE.search(value):
            return value
    elif isinstance(value, int | float) and not (column and column.is_text):
        if abs(value) < 2**62 and math.isfinite(value):
            return value
    elif isinstance(value, dict) and re.fullmatch(r"([0-9a-f]{2})+", str(value.get("hex"))) and not name.endswith("id"):
        return bytes.fromhex(str(value["hex"]))
    raise InvalidInput(f"Its {name} is not {'a number' if column and column.is_integer else 'UTF-8 text'}.")
