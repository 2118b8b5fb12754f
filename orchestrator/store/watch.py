"""Tells cheaply whether anyone has written to a board."""

import time
from pathlib import Path

from orchestrator.store.database import Database
from orchestrator.store.place import Place, Schema
from orchestrator.store.sqlite import SqliteDatabase


def file_number(place: Place) -> int | None:
    """None if the board does not exist. It changes when a file is restored from a backup."""
    if not place.exists():
        return None
    return place.stat().st_ino if isinstance(place, Path) else 0


class Watch:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._number: int | None = None
        self._db: Database | None = None
        if isinstance(place, Schema):
            from orchestrator.store.postgres.database import PostgresDatabase

            self._db = PostgresDatabase(place.server, place.slug)

    def version(self) -> tuple[int | None, int]:
        """It changes at each commit, and when the file appears or is replaced."""
        if isinstance(self._place, Path) and (number := file_number(self._place)) != self._number:
            self.close()
            self._number, self._db = number, SqliteDatabase(self._place, time.time) if number else None
        return self._number, self._db.outside_changes() if self._db else 0

    def close(self) -> None:
        if self._db:
            self._db.close()
