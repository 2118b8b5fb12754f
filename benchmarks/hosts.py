"""Tasks a second on PostgreSQL, from ready to done, through a daemon and real `triago worker`s."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

from benchmarks.faults.network import until
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.home import Home
from tests.support.postgres import running_cluster

_SLOTS = 2
# A command, and how many tasks each runner gets.
_KINDS = {
    "Waits 3 s, as for a model": ("sh -c 'sleep 3; triago complete'", 10),
    "Completes at once": ("triago complete", 30),
}


def _rate(url: str, runners: int, command: str, tasks: int) -> float:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        environment = os.environ | {"HERMES_HOME": f"{scratch}/home", "TRIAGO_DATABASE_URL": url, "HERMES_BIN": "none"}
        board = Board.locate(Home.locate(environment))
        store = stack.enter_context(board.write())
        board.home.roster.update("backend", command=command)
        for words in [["daemon"], *[["worker", "--concurrency", str(_SLOTS)]] * runners]:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "orchestrator", *words], env=environment, stdout=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
        until(lambda: sum(runner.is_alive for runner in board.backend.runners()) == runners, "the runners")
        with store.transaction():
            for _ in range(tasks):
                create(store, NewTask("Work", assignee="backend"))
        began = time.perf_counter()
        until(lambda: store.tasks.count_by_status() == {"done": tasks}, "every task done")
        return tasks / (time.perf_counter() - began)


def report() -> None:
    print("| Tasks a second, if each | 1 runner | 2 runners | 4 runners |\n|---|---|---|---|")
    with running_cluster(durable=True) as cluster:
        for kind, (command, each) in _KINDS.items():
            rates = []
            for runners in (1, 2, 4):
                with cluster.database() as url:
                    rates.append(f"{_rate(url, runners, command, each * runners):.2f}")
            print(f"| {kind} | {' | '.join(rates)} |", flush=True)
