"""Starts the log writer for a worker or a check, and opens the task's log for it."""

import json
import os
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from orchestrator.config import KanbanSettings
from orchestrator.home import PYTHON
from orchestrator.store import log_file

# The writer gets only what Python needs to start. With a run's variables, it would be stopped as part of that run.
_FOR_PYTHON = ("PYTHON", "LD_", "DYLD_", "HOME")


@dataclass(frozen=True)
class Capture:
    # The pipe to give a process as its standard output.
    output: int
    control: socket.socket

    def finish(self) -> int | None:
        """Wait until the output so far is in the file, and return its size before any cut. None if the writer died."""
        with suppress(OSError, ValueError):
            self.control.sendall(b"\n")
            return int(self.control.recv(32))
        return None


@contextmanager
def captured(
    file: IO[bytes], secrets: Mapping[str, str], limit: int, run_folder: Path | None = None
) -> Iterator[Capture]:
    """Start a log writer on a file that is open for reading and appending. It goes on after the block."""
    settings = json.dumps({"secrets": secrets, "limit": limit, "run_folder": str(run_folder or "")}).encode()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            writer = subprocess.Popen(
                [*PYTHON, "orchestrator.dispatch.log_writer", str(theirs.fileno()), str(len(settings))],
                cwd="/",
                env={name: value for name, value in os.environ.items() if name.startswith(_FOR_PYTHON)},
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        # Nothing else waits for the writer, which would otherwise stay a zombie under a daemon.
        threading.Thread(target=writer.wait, daemon=True).start()
        assert writer.stdin
        with writer.stdin as pipe:
            ours.sendall(settings)
            yield Capture(pipe.fileno(), ours)


def open_log(path: Path, settings: KanbanSettings) -> IO[bytes]:
    """Open and lock a task's log for a new run.

    The log is rotated first if it is large, or if a process from an earlier run still writes to it. Two writers on one
    file would cut out each other's output.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    log = _open_private(path)
    if log.tell() > settings.worker_log_rotate_bytes or not log_file.lock(log.fileno()):
        log.close()
        _rotate(path, settings.worker_log_backup_count)
        log = _open_private(path)
        log_file.lock(log.fileno())
    return log


def _open_private(path: Path) -> IO[bytes]:
    path.touch(mode=0o600)
    # Hermes or an older Triago may have made the file. If another user did, its mode is theirs to choose.
    with suppress(PermissionError):
        path.chmod(0o600)
    return path.open("a+b", buffering=0)


def _rotate(log: Path, backups: int) -> None:
    generations = [log, *(Path(f"{log}.{number}") for number in range(1, backups + 1))]
    generations[-1].unlink(missing_ok=True)
    for older, newer in zip(generations[::-1], generations[-2::-1], strict=False):
        with suppress(FileNotFoundError):
            newer.rename(older)
