"""Slow work for a project, such as asking its tracker for news. Each poll has a thread, so that it delays no tick."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from orchestrator import config
from orchestrator.board import polls
from orchestrator.board.automation import current_pause
from orchestrator.board.board import Board, all_boards, board_details
from orchestrator.board.polls import PollState
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import Conflict, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Actor
from orchestrator.forges.gh import Gh
from orchestrator.forges.github import GitHub
from orchestrator.forges.protocols import Address, Unavailable
from orchestrator.home import Home
from orchestrator.workspaces.outgoing import gate_for

# It counts as an agent, so it can do nothing that is kept for a person.
AUTOMATION = Actor("triago", is_orchestrator=True)
_LONGEST_DOUBLING = 4
_TURN_SECONDS = 600


class Hubs:
    """A board's clients. They are kept between polls, because they remember the ETags that make a poll free."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._known: dict[Address, GitHub] = {}

    def at(self, address: Address) -> GitHub:
        if address not in self._known:
            home = self._board.home
            self._known[address] = GitHub(
                address, Gh(address.host, home.environ, home.state_folder / "forges"), self.mask
            )
        return self._known[address]

    def mask(self, text: str) -> str:
        with self._board.read() as store:
            return gate_for(self._board, store).mask(text)


@frozen
class Visit:
    """What a poll works with."""

    board: Board
    project: Project
    # AUTOMATION in a daemon, and otherwise whoever asked for the sync.
    actor: Actor
    hubs: Hubs
    # Takes one line of news, for the daemon's log or the output of `sync`.
    tell: Callable[[str], None]
    progress: Callable[[str], None] = lambda _: None
    # Whether to look also for what is costly to find.
    is_thorough: bool = False
    # A poll may add members to the JSON of `sync`.
    facts: dict[str, Any] = field(default_factory=dict)
    # A daemon gives a poll the same one each time.
    memory: dict[str, Any] = field(default_factory=dict)


@frozen
class Poll:
    # As it reads in "NAME for BOARD has failed".
    name: str
    is_wanted: Callable[[Project], bool]
    # It may be killed at any point. A TriagoError is shown in `status`, and `Unavailable` says when to try again.
    run: Callable[[Visit], None]
    # Work that only reads goes on during a pause.
    obeys_pause: bool = True
    # Whether only a daemon does it, and `sync` does not.
    is_daemons: bool = False
    # For a poll that is wanted because of what is on the board.
    has_work: Callable[[Board], bool] = lambda _: True


def run_now(poll: Poll, visit: Visit) -> None:
    """For `sync`. It waits for a daemon that is at the same work."""
    visit.progress(poll.name)
    with polls.turn_at(visit.board, poll.name, _TURN_SECONDS) as is_ours:
        if not is_ours:
            raise Conflict(f"Another process has been {poll.name} for {_TURN_SECONDS // 60} minutes.")
        _attempt(poll, visit, 0)


def _attempt(poll: Poll, visit: Visit, interval: float) -> None:
    before = polls.states(visit.board).get(poll.name, PollState())
    try:
        poll.run(visit)
    except Exception as error:
        now, is_passing = time.time(), isinstance(error, Unavailable)
        due_at = error.retry_at if isinstance(error, Unavailable) else now + interval
        problem = str(error) if isinstance(error, TriagoError | OSError) else repr(error)
        state = PollState(due_at, before.failures + 1, before.failing_since or now, problem, is_passing)
        polls.record(visit.board, poll.name, state)
        raise
    polls.record(visit.board, poll.name, PollState(time.time() + interval))


class Poller:
    """Starts each project's polls when they are due, which is once in each `dispatch_interval_seconds`."""

    def __init__(self, home: Home, only: Board | None, wanted: Sequence[Poll]) -> None:
        self._home, self._only, self._polls = home, only, wanted
        self._threads: dict[tuple[Board, str], threading.Thread] = {}
        self._kept: dict[tuple[Board, str], tuple[Hubs, dict[str, Any]]] = {}
        # This host leaves a poll that it failed at to the others for a while, since the fault may be its own.
        self._resting_until: dict[tuple[Board, str], float] = {}
        self.news: SimpleQueue[str] = SimpleQueue()

    @contextmanager
    def running(self) -> Iterator["Poller"]:
        stop = threading.Event()
        threading.Thread(target=self._keep_looking, args=(stop,), daemon=True).start()
        try:
            yield self
        finally:
            stop.set()

    def _keep_looking(self, stop: threading.Event) -> None:
        while not stop.is_set():
            interval = 60.0
            # The tick reports a config or a board that cannot be read.
            with suppress(Exception):
                interval = config.load(self._home).kanban.dispatch_interval_seconds
                for board in [self._only] if self._only else all_boards(self._home):
                    with suppress(TriagoError, OSError):
                        self._look_at(board, interval)
            stop.wait(interval / 4)

    def _look_at(self, board: Board, interval: float) -> None:
        if not board.exists() or board_details(board)["archived"]:
            return
        with board.read() as store:
            project = store.project.get()
        # On several hosts, only some may have the repository.
        if not project or not Path(project.repository).is_dir():
            return
        for poll in self._polls:
            key = board, poll.name
            is_busy = key in self._threads and self._threads[key].is_alive()
            if is_busy or not poll.is_wanted(project) or not self._is_due(board, poll) or not poll.has_work(board):
                continue
            hubs, memory = self._kept.setdefault(key, (Hubs(board), {}))
            visit = Visit(board, project, AUTOMATION, hubs, self.news.put, memory=memory)
            self._threads[key] = threading.Thread(target=self._run, args=(poll, visit, interval), daemon=True)
            self._threads[key].start()

    def _is_due(self, board: Board, poll: Poll) -> bool:
        due_at = polls.states(board).get(poll.name, PollState()).due_at
        is_paused = poll.obeys_pause and current_pause(self._home)
        return not is_paused and time.time() >= max(due_at, self._resting_until.get((board, poll.name), 0))

    def _run(self, poll: Poll, visit: Visit, interval: float) -> None:
        board, failures = visit.board, 0
        try:
            with polls.turn_at(board, poll.name, 0) as is_ours:
                # Another host may have done it since it was found to be due.
                if is_ours and self._is_due(board, poll):
                    failures = polls.states(board).get(poll.name, PollState()).failures
                    _attempt(poll, visit, interval)
        except Exception as error:
            if not isinstance(error, Unavailable):
                rest = interval * 2 ** min(failures + 1, _LONGEST_DOUBLING)
                self._resting_until[board, poll.name] = time.time() + rest
            if not failures:
                self.news.put(f"{poll.name} for {board.slug} failed, and is tried again later: {error}")
