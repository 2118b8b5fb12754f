"""Keeps our writes from a Hermes that is working on a deleted write-ahead log.

Hermes 0.19.0 drops its file locks at each commit. A second Hermes that closes the board then takes itself for the
last, and deletes the log. The first goes on with the deleted one, and later copies it over whatever others have
written since. That cannot begin while we have the board open, so it is enough to look as we open it.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import StoreError
from orchestrator.store.sqlite import SqliteDatabase

_PATIENCE_SECONDS = 20


def open_clear_of_strays(path: Path | None, clock: Callable[[], float]) -> SqliteDatabase:
    # Hermes makes this file when it first opens a board.
    if path is None or not Path(f"{path}.init.lock").exists():
        return SqliteDatabase(path, clock)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        # Also before opening, or we would keep the stray from saving its own work as it closes.
        if (pid := _stray(path)) is None:
            db = SqliteDatabase(path, clock)
            db.rows("PRAGMA schema_version")
            if (pid := _stray(path)) is None:
                return db
            db.close()
        if time.monotonic() > deadline:
            raise StoreError(
                f"Process {pid} works on a deleted log of {path}, and would overwrite this change, so it was not made. "
                "Restart that Hermes. This cannot happen while `triago daemon` runs."
            )
        time.sleep(0.005)


def _stray(path: Path) -> str | None:
    """Only Linux shows this."""
    deleted = f"{path.resolve()}-wal (deleted)"
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_python = (process / "comm").read_bytes().startswith((b"python", b"hermes"))
            for descriptor in list(os.scandir(process / "fd")) if is_python else ():
                with suppress(OSError):
                    if os.readlink(descriptor) == deleted:  # noqa: PTH115
                        return process.name
    return None
