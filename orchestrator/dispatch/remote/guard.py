"""A separate process that stops a runner's workers when the runner dies or loses contact with the server.

The runs are then given to other hosts, and one task must not be worked on twice at once. The runner keeps sending a
deadline through a pipe. If the deadline passes, the guard pauses the workers. If the pipe closes, the guard kills them.
It recognises the workers by a mark in their environment, which their child processes inherit.
"""

import math
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

MARK = "TRIAGO_STATION"

_POLL_SECONDS = 0.5


def clock() -> float:
    """A clock that all processes share, and that keeps counting while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def signal_marked(mark: str, number: signal.Signals) -> None:
    """Signal every process whose mark starts with `mark`, including any that are started meanwhile."""
    reached: set[psutil.Process] = set()
    while found := {process for process in psutil.process_iter() if _mark_of(process).startswith(mark)} - reached:
        for process in found:
            with suppress(psutil.Error):
                process.send_signal(number)
        reached |= found
        # Resumed processes may keep starting new ones, so the loop might never end.
        if number == signal.SIGCONT:
            return


@contextmanager
def guarded(mark: str, secret: Path) -> Iterator[Callable[[float], object]]:
    """Start the guard, and yield a function that sets its deadline. The guard deletes the file `secret` as it ends."""
    command = [sys.executable, "-P", "-m", __name__, mark, str(secret)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as process:
        pipe = process.stdin
        assert pipe
        yield lambda moment: pipe.write(b"%f\n" % moment)


def _mark_of(process: psutil.Process) -> str:
    with suppress(psutil.Error, OSError):
        return process.environ().get(MARK, "")
    return ""


def _pause_while_overdue(mark: str) -> None:
    allowed_until, is_paused = math.inf, False
    with open(0, "rb", buffering=0) as pipe:
        while True:
            if select.select([pipe], [], [], _POLL_SECONDS)[0]:
                if not (line := pipe.readline()):
                    return
                allowed_until = float(line)
            is_overdue = clock() > allowed_until
            # The pause is repeated, to catch a worker that was just being started.
            if is_overdue or is_paused:
                signal_marked(mark, signal.SIGSTOP if is_overdue else signal.SIGCONT)
            is_paused = is_overdue


if __name__ == "__main__":
    # A service manager sends SIGTERM to every process of the service, and the guard must outlive the others.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _pause_while_overdue(sys.argv[1])
    signal_marked(sys.argv[1], signal.SIGKILL)
    Path(sys.argv[2]).unlink(missing_ok=True)
