"""A station's processes must not outlive it, since their runs go to other hosts. This process sees to that.

It waits for the pipe from its station to close, however that comes about, and kills whatever carries the mark.
"""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

MARK = "TRIAGO_STATION"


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
def guarded(mark: str, secret: Path) -> Iterator[None]:
    """`secret` is a file to delete at the end."""
    command = [sys.executable, "-P", "-m", __name__, mark, str(secret)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


if __name__ == "__main__":
    # A service manager tells every process to stop, and this one has to be the last.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stdin.read()
    signal_marked(sys.argv[1], signal.SIGKILL)
    Path(sys.argv[2]).unlink(missing_ok=True)
