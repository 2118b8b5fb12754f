"""A worker that prints 1 GB: what its log takes on disk, and what `triago log` takes to print one that large."""

import os
import shlex
import subprocess
import sys
import tempfile
import time

from benchmarks.measuring import timed
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.home import Home

_BYTES = 1_000_000_000
_LINE = "tests/test_invoices.py::test_totals_are_rounded_once PASSED                [ 42%]"
_SECRETS = 10
_TRIAGO = [sys.executable, "-P", "-m", "orchestrator"]


def _flood(board: Board, task_id: str) -> tuple[float, int]:
    """Seconds until the worker has ended, with no dispatcher alive, and the largest size that its log was seen at."""
    subprocess.run([*_TRIAGO, "dispatch"], env=board.home.environ, stdout=subprocess.DEVNULL, check=True)
    started, largest = time.perf_counter(), 0
    while not (board.run_folder(task_id, 1) / "status").exists():
        largest = max(largest, board.log(task_id).stat().st_size)
        time.sleep(0.005)
    return time.perf_counter() - started, largest


def report() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        secrets = {f"SERVICE_{number}_TOKEN": os.urandom(20).hex() for number in range(_SECRETS)}
        home = Home.locate(os.environ | secrets | {"HERMES_HOME": scratch, "HERMES_BIN": "none"})
        board = Board.locate(home)
        prints = f"yes '{_LINE}' | head -c {_BYTES}"
        with board.write() as store:
            home.roster.create("worker")
            home.roster.update("worker", command=shlex.join(["sh", "-c", prints]))
            task_id = create(store, NewTask("Print 1 GB", assignee="worker")).id
        seconds, largest = _flood(board, task_id)
        print(f"| A worker prints 1 GB, with {_SECRETS} secrets to mask | Measured |\n|---|---|")
        print(f"| Time to print it | {seconds:.1f} s |")
        print(f"| Its log on disk, at most | {largest / 1e6:.1f} MB |")
        print("| `log` | {:.1f} s, {:.0f} MB |".format(*timed([*_TRIAGO, "log", task_id], home.environ)), flush=True)
        with board.log(task_id).open("wb") as log:
            subprocess.run(["sh", "-c", prints], stdout=log, check=True)
        whole = timed([*_TRIAGO, "log", task_id], home.environ)
        print("| `log` of a 1 GB file that another program wrote | {:.1f} s, {:.0f} MB |".format(*whole), flush=True)
