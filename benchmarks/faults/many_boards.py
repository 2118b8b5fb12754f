"""Many boards under one daemon: the connections, file descriptors and time that it takes to serve them."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil

from benchmarks.faults.network import until
from orchestrator.board.board import Board
from orchestrator.board.create import NewTask, create
from orchestrator.home import Home

_IDLE_SECONDS = 10


@dataclass(frozen=True)
class Served:
    """Each list has the daemon's figure, and on PostgreSQL then the runner's."""

    most_connections: list[int]
    most_descriptors: list[int]
    idle_shares: list[float]
    # The longest wait from a new task to its claim, once the daemon was idle.
    reaction_seconds: float


def serve(count: int, url: str = "", descriptors: int = 1024, idle_seconds: float = _IDLE_SECONDS) -> Served:
    """Give each of `count` boards a task, and see them all done."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        home = Home.locate(os.environ | {"HERMES_HOME": scratch, "TRIAGO_DATABASE_URL": url, "HERMES_BIN": "none"})
        home.ensure()
        home.roster.update("backend", command="triago complete")
        boards = [Board(home, f"b{number}", home.board_file(f"b{number}")) for number in range(count)]
        for board in boards:
            _add(board)
        verbs = ["daemon", "worker"] if url else ["daemon"]
        processes = [stack.enter_context(_started(home, verb, descriptors)) for verb in verbs]
        connections, files, waiting = [0] * len(verbs), [0] * len(verbs), list(boards)

        def is_done() -> bool:
            for index, process in enumerate(processes):
                assert process.status() != psutil.STATUS_ZOMBIE, f"the {verbs[index]} has exited"
                connections[index] = max(connections[index], len(process.net_connections("tcp")))
                files[index] = max(files[index], process.num_fds())
            while waiting and _statuses(waiting[-1]).keys() == {"done"}:
                waiting.pop()
            return not waiting

        until(is_done, "a task done on every board", 900)
        time.sleep(min(3, idle_seconds))
        before = [sum(process.cpu_times()[:2]) for process in processes]
        time.sleep(idle_seconds)
        shares = [(sum(one.cpu_times()[:2]) - was) / idle_seconds for one, was in zip(processes, before, strict=True)]
        return Served(connections, files, shares, max(map(_reaction, boards[:: max(1, count // 5)])))


@contextmanager
def _started(home: Home, verb: str, descriptors: int) -> Iterator[psutil.Process]:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))

    command = [sys.executable, "-P", "-m", "orchestrator", verb]
    with subprocess.Popen(command, env=home.environ, stdout=subprocess.DEVNULL, preexec_fn=limit) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def _add(board: Board) -> None:
    with board.write() as store:
        create(store, NewTask("Work", assignee="backend"))


def _statuses(board: Board) -> dict[str, int]:
    with board.read() as store:
        return store.tasks.count_by_status()


def _reaction(board: Board) -> float:
    _add(board)
    began = time.perf_counter()
    until(lambda: "ready" not in _statuses(board), "a claim", 30)
    seconds = time.perf_counter() - began
    until(lambda: _statuses(board).keys() == {"done"}, "a completion")
    return seconds
