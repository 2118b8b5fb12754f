"""Keeps runs from failing each other: each gets a port of its own, and a project's checks take turns."""

import math
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.board import runs
from orchestrator.board.board import Board
from orchestrator.domain.task import Status, Task
from orchestrator.home import Home
from orchestrator.store.store import Store

# Below the ports that a system picks for outgoing connections. Ten apart, for a test that also uses PORT + 1.
_PORTS = range(20_000, 30_000, 10)
# How much waiting is put on record at a time. Each record wakes every dispatcher and page.
_STEP_SECONDS = 10


def port_of(home: Home, owner: Path) -> str:
    """A free port, which nothing else of this home gets for as long as the folder `owner` exists."""
    (ports := home.state_folder / "ports").mkdir(parents=True, exist_ok=True)
    for link in ports.iterdir():
        with suppress(FileNotFoundError):
            if not link.exists():
                link.unlink()
            elif link.readlink() == owner:
                return link.name
    # Another home on this machine cannot see these links, so the search starts anywhere.
    first = secrets.randbelow(len(_PORTS))
    for port in (*_PORTS[first:], *_PORTS[:first]):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            (ports / str(port)).symlink_to(owner)
            return str(port)
    raise OSError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free")


@contextmanager
def turn(board: Board, store: Store, task: Task | None, name: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Holds the board's lock of that name, on all hosts. The wait does not count against the task's run."""
    lock = board.home.board_folder(board.slug) / f"{name}.lock"
    with ExitStack() as held:

        def take(seconds: float) -> bool:
            held.close()
            return held.enter_context(board.backend.locked(lock, wait=seconds))

        if not take(0):
            on_wait()
            began, before = time.monotonic(), store.runs.facts(task.current_run_id if task else None).waited_seconds
            # Time is granted ahead, in steps. So no limit can pass meanwhile, and a waiter that is killed gains little.
            while True:
                _record_wait(store, task, before + math.ceil(time.monotonic() - began) + 2 * _STEP_SECONDS)
                if take(_STEP_SECONDS):
                    break
            _record_wait(store, task, before + math.ceil(time.monotonic() - began))
        yield


@contextmanager
def excused(store: Store, task: Task, most_seconds: int) -> Iterator[None]:
    """For work of Triago's own, whose time does not count against the task's run either."""
    began, before = time.monotonic(), store.runs.facts(task.current_run_id).waited_seconds
    _record_wait(store, task, before + most_seconds)
    try:
        yield
    finally:
        _record_wait(store, task, before + math.ceil(time.monotonic() - began))


def _record_wait(store: Store, task: Task | None, seconds: int) -> None:
    if task and task.current_run_id:
        with store.transaction():
            now = store.tasks.get(task.id)
            if now.status == Status.RUNNING and now.current_run_id == task.current_run_id:
                store.runs.record(task.id, task.current_run_id, waited_seconds=seconds)
                runs.extend(store, now)
