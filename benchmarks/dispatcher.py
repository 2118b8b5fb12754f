"""The dispatcher: how soon it reacts, what it costs when idle, and how that grows with the board."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from statistics import median
from typing import Any

import psutil

from benchmarks.commands import plan_reply
from orchestrator.board.board import Board
from orchestrator.board.completion import complete
from orchestrator.board.create import NewTask, create
from orchestrator.dispatch.tick import Dispatcher, Options
from orchestrator.home import Home
from tests.support.scripted_server import serving

_ROUNDS = 21
_IDLE_SECONDS = 20


@contextmanager
def _board(config: str, command: str) -> Iterator[Board]:
    with tempfile.TemporaryDirectory() as scratch:
        home = Home.locate(os.environ | {"HERMES_HOME": scratch, "HERMES_BIN": "none"})
        home.ensure()
        home.roster.create("worker")
        home.roster.update("worker", command=command)
        (home.root / "config.yaml").write_text(config)
        yield Board.locate(home)


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _fill(board: Board, size: int) -> None:
    """In each ten: five done, two waiting, two ready that nothing can run, and one held in triage."""
    with board.write() as store, store.transaction():
        for _ in range(size // 10):
            for _ in range(5):
                complete(store, create(store, NewTask("Done", assignee="worker")).id)
            for assignee in ("nobody-here", None):
                stuck = create(store, NewTask("Ready", assignee=assignee))
                create(store, NewTask("Waiting", assignee="worker", parents=[stuck.id]))
            create(store, NewTask("Idea", triage=True, hold=True))


def _growth(size: int) -> tuple[float, float]:
    with _board("model: ollama:unused", "true") as board:
        _fill(board, size)
        with closing(Dispatcher(board.home, Options())) as dispatcher:
            idle = median([_seconds(dispatcher.tick) for _ in range(_ROUNDS)])
        with board.write() as store:
            ids = [create(store, NewTask("First")).id for _ in range(_ROUNDS)]
            for task_id in ids:
                create(store, NewTask("Second", parents=[task_id]))
            return idle, median([_seconds(lambda: complete(store, ids.pop())) for _ in range(_ROUNDS)])


def _reactions() -> tuple[float, float, float]:
    asked: queue.SimpleQueue[float] = queue.SimpleQueue()

    def script(request: dict[str, Any]) -> str:
        asked.put(time.time())
        return plan_reply(request)

    settings = json.dumps({"auto_decompose_per_tick": 1000})
    worker = "sh -c 'date +%s.%N; triago complete'"
    with serving(script) as server, _board(f"{server.config}kanban: {settings}\n", worker) as board:
        command = [sys.executable, "-P", "-m", "orchestrator", "daemon"]
        with (
            board.write() as store,
            subprocess.Popen(command, env=board.home.environ, stdout=subprocess.DEVNULL) as daemon,
        ):
            try:
                time.sleep(3)
                to_spawn, to_request = [], []
                for number in range(_ROUNDS):
                    first = create(store, NewTask("First"))
                    log = board.log(create(store, NewTask("Second", assignee="worker", parents=[first.id])).id)
                    # An uneven pause, so that the rounds do not fall in step with the daemon's polling.
                    time.sleep(0.3 + number / 300)
                    began = time.time()
                    complete(store, first.id)
                    while not (log.exists() and (lines := log.read_text().splitlines())):
                        time.sleep(0.01)
                    to_spawn.append(float(lines[0]) - began)
                for number in range(_ROUNDS):
                    time.sleep(0.3 + number / 300)
                    began = time.time()
                    create(store, NewTask("Add CSV export", triage=True))
                    to_request.append(asked.get(timeout=30) - began)
                time.sleep(2)
                return median(to_spawn), median(to_request), _idle_share(psutil.Process(daemon.pid))
            finally:
                daemon.terminate()


def _idle_share(process: psutil.Process) -> float:
    before = sum(process.cpu_times()[:2])
    time.sleep(_IDLE_SECONDS)
    return (sum(process.cpu_times()[:2]) - before) / _IDLE_SECONDS


def report() -> None:
    to_spawn, to_request, idle = _reactions()
    print("| Daemon | Measured |\n|---|---|")
    print(f"| Prerequisite completed to its dependant's first instruction | {to_spawn:.3f} s |")
    print(f"| New card to its model request | {to_request:.3f} s |")
    print(f"| Idle, share of one core | {idle:.2%} |\n", flush=True)
    print("| Tasks | Idle tick | One completion |\n|---|---|---|")
    for size in (1000, 100_000):
        tick, completion = _growth(size)
        print(f"| {size:,} | {tick * 1000:.1f} ms | {completion * 1000:.1f} ms |", flush=True)
