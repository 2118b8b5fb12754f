"""Advisory file locks, of the kind that Hermes takes. The system frees them when their holder dies."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def locked(path: Path, *, wait: float, shared: bool = False) -> Iterator[bool]:
    """Yields whether the lock was had within `wait` seconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + wait
    with path.open("ab") as file:
        while not (had := _try(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)) and time.monotonic() < deadline:
            time.sleep(0.005)
        try:
            yield had
        finally:
            # Closing alone would leave it with a child that is between fork and exec.
            fcntl.flock(file, fcntl.LOCK_UN)


def is_held(path: Path, *, by_sharers: bool = False) -> bool:
    """Looks without keeping the lock. `by_sharers` also counts those who hold it together."""
    try:
        with path.open("rb") as file:
            return not _try(file, fcntl.LOCK_EX if by_sharers else fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
