"""Tells cheaply whether anyone has written to a board."""

import time
from pathlib import Path

from orchestrator.store.database import Database


class Watch:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode: int | None = None
        self._db: Database | None = None

    def version(self) -> tuple[int | None, int]:
        """It changes at each commit, and when the file appears or is restored from a backup."""
        inode = self._path.stat().st_ino if self._path.exists() else None
        if inode != self._inode:
            self.close()
            self._inode, self._db = inode, Database(self._path, time.time) if inode else None
        return inode, self._db.outside_changes() if self._db else 0

    def close(self) -> None:
        if self._db:
            self._db.close()
