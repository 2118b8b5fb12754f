"""A station's processes must not go on without it, since their runs go to other hosts. This process sees to that.

Its station tells it, through a pipe, until when they may go on. Past that time it pauses whatever carries the mark.
When the pipe closes, however that comes about, it kills them.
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

_LOOK_SECONDS = 0.5


def clock() -> float:
    """The same in every process, and it goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def signal_marked(mark: str, number: signal.Signals) -> None:
    """Every process whose mark begins so, and those that they start meanwhile."""
    reached: set[psutil.Process] = set()
    while found := {process for process in psutil.process_iter() if _mark_of(process).startswith(mark)} - reached:
        for process in found:
            with suppress(psutil.Error):
                process.send_signal(number)
        reached |= found
        # What has been set going again may start new processes for ever.
        if number == signal.SIGCONT:
            return


def _mark_of(process: psutil.Process) -> str:
    with suppress(psutil.Error, OSError):
        return process.environ().get(MARK, "")
    return ""


@contextmanager
def guarded(mark: str, secret: Path) -> Iterator[Callable[[float], object]]:
    """Gives the function that lets the processes go on until a moment. `secret` is a file to delete at the end."""
    command = [sys.executable, "-P", "-m", __name__, mark, str(secret)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as process:
        pipe = process.stdin
        assert pipe
        yield lambda moment: pipe.write(b"%f\n" % moment)


def _pause_while_overdue(mark: str) -> None:
    allowed_until, is_paused = math.inf, False
    with open(0, "rb", buffering=0) as pipe:
        while True:
            if select.select([pipe], [], [], _LOOK_SECONDS)[0]:
                if not (line := pipe.readline()):
                    return
                allowed_until = float(line)
            is_overdue = clock() > allowed_until
            # Again each time, for a start that was under way.
            if is_overdue or is_paused:
                signal_marked(mark, signal.SIGSTOP if is_overdue else signal.SIGCONT)
            is_paused = is_overdue


if __name__ == "__main__":
    # A service manager tells every process to stop, and this one has to be the last.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _pause_while_overdue(sys.argv[1])
    signal_marked(sys.argv[1], signal.SIGKILL)
    Path(sys.argv[2]).unlink(missing_ok=True)
