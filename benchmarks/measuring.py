"""What several benchmarks share: a large board, and the cost of a whole command."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import IO

from orchestrator.board.board import Board
from orchestrator.board.completion import complete
from orchestrator.board.create import NewTask, create
from orchestrator.home import Home

_BODY = "Handle the empty case, keep the public interface as it is, and add a test for each branch. " * 3


def filled(scratch: str, size: int) -> Board:
    """In each ten: five done, two ready, two waiting, and one in triage."""
    board = Board.locate(Home.locate(os.environ | {"HERMES_HOME": f"{scratch}/{size}", "HOME": scratch}))
    with board.write() as store, store.transaction():
        for number in range(size // 10):
            for _ in range(5):
                complete(store, create(store, NewTask(f"Finished work {number}", _BODY, "backend")).id)
            for assignee in ("frontend", "writer"):
                ready = create(store, NewTask(f"Next piece of work {number}", _BODY, assignee))
                create(store, NewTask(f"Later piece of work {number}", _BODY, assignee, parents=[ready.id]))
            create(store, NewTask(f"Rough idea {number}", triage=True))
    return board


def timed(
    command: Sequence[str], environment: Mapping[str, str], status: int = 0, stdin: IO[bytes] | None = None
) -> tuple[float, float]:
    """Seconds, and peak megabytes. The command must exit with `status`."""
    # A child's peak starts from that of the process that forked it, so a small program does the forking.
    with tempfile.NamedTemporaryFile("r") as report:
        started = time.perf_counter()
        measured = ["/usr/bin/time", "-q", "-o", report.name, "-f", "%M", *command]
        ended = subprocess.run(
            measured, env=environment, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        if ended.returncode != status or b"Traceback" in ended.stderr:
            raise RuntimeError(f"{command} failed: {ended.stderr.decode()}")
        return time.perf_counter() - started, int(report.read()) / 1024
