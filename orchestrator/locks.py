"""Advisory file locks. They use flock, as Hermes's do, so each program respects the other's.

The system frees a lock when its holder dies. filelock takes the exclusive locks. It has no shared flock, and it cannot
test a lock without creating the file, so those two call flock directly.
"""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.005


def poll(ask: Callable[[], T], seconds: float, pause: float = _POLL_SECONDS) -> T:
    """Ask until the answer is true or the time is up, and return the last answer."""
    deadline = time.monotonic() + seconds
    while not (answer := ask()) and time.monotonic() < deadline:
        time.sleep(pause)
    return answer


def locked(path: Path, *, wait: float, shared: bool = False) -> AbstractContextManager[bool]:
    """Hold a lock for the length of a `with` block. Yields False if it was not free within `wait` seconds."""
    return _shared_lock(path, wait) if shared else _exclusive_lock(path, wait)


def is_held(path: Path, *, by_sharers: bool = False) -> bool:
    """Whether someone holds the lock exclusively. With `by_sharers`, a shared lock counts too."""
    try:
        with path.open("rb") as file:
            return not _try_flock(file, fcntl.LOCK_EX if by_sharers else fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def is_held_by(path: Path, pid: int) -> bool:
    """Whether a process has the lock's file open as a holder does. `is_held` opens it too, but only to read."""
    import psutil

    with suppress(psutil.Error):
        # Only Linux tells the mode.
        opened = [file.path for file in psutil.Process(pid).open_files() if getattr(file, "mode", "") != "r"]
        return str(path.resolve()) in opened
    return False


@contextmanager
def _exclusive_lock(path: Path, wait: float) -> Iterator[bool]:
    # Every command imports this module, and filelock is slow to import.
    from filelock import FileLock, Timeout

    # If the file were deleted, Hermes and Triago could each lock a different file of the same name.
    lock = FileLock(path, timeout=wait, poll_interval=_POLL_SECONDS, preserve_lock_file=True, thread_local=False)
    with ExitStack() as held:
        with suppress(Timeout):
            held.enter_context(lock)
        yield lock.is_locked


@contextmanager
def _shared_lock(path: Path, wait: float) -> Iterator[bool]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        try:
            yield poll(lambda: _try_flock(file, fcntl.LOCK_SH), wait)
        finally:
            # Closing the file is not enough: a child process shares it between fork and exec, and would keep the lock.
            fcntl.flock(file, fcntl.LOCK_UN)


def _try_flock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
