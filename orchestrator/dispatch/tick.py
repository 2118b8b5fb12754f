"""One tick: supervise, promote and start on each board, then auto-decompose."""

import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from orchestrator import config
from orchestrator.board.board import Board, all_boards, board_details
from orchestrator.config import Config
from orchestrator.dispatch.remote.scheduling import AllHosts, requeue_lost_runs
from orchestrator.dispatch.schedule import LocalExecutor, Scheduler, promote
from orchestrator.dispatch.supervise import Supervisor, TickReport
from orchestrator.domain import Runner, Worker
from orchestrator.errors import ConfigError, TriagoError
from orchestrator.hermes.hiding import HermesState, gateway_dispatches, hermes_state, update_all_hidden, update_hidden
from orchestrator.home import Home
from orchestrator.processes import DryRunProcessGroups, ProcessGroups
from orchestrator.store.backend import backend_of
from orchestrator.store.store import Store
from orchestrator.triage.auto import AutoDecomposer, Launch

_LOCK_SECONDS = 1


@dataclass(frozen=True)
class Options:
    # None means every board in the home.
    board: Board | None = None
    dry_run: bool = False
    # The most workers to start on a board in one tick.
    most: int | None = None
    failure_limit: int | None = None


@dataclass
class Tick:
    """What one tick did over all boards, and what the daemon needs to time the next."""

    reports: dict[Board, TickReport] = field(default_factory=dict)
    auto: Launch = field(default_factory=Launch)
    notices: list[str] = field(default_factory=list)
    # Whether the config or a board could not be read.
    broken: bool = False
    live_workers: int = 0
    # Whether a worker was told to stop and has not yet died.
    stopping: bool = False
    # Whether there are runners to poll. A runner that falls silent writes nothing, so it would not wake the daemon.
    watches_runners: bool = False
    # For each board, when the next task that is hidden from Hermes for a time must be looked at again.
    hiding_ends: list[int] = field(default_factory=list)

    @property
    def all_notices(self) -> list[str]:
        of_boards = (notice for report in self.reports.values() for notice in report.notices)
        return list(dict.fromkeys(filter(None, [*self.notices, *of_boards, self.auto.notice])))


class Dispatcher:
    def __init__(self, home: Home, options: Options, clock: Callable[[], float] = time.time) -> None:
        self.home = home
        self.auto = AutoDecomposer(home, clock)
        self.config = Config(())
        self.stores: dict[Board, Store] = {}
        self.children: list[subprocess.Popen[bytes]] = []
        self._options = options
        self._clock = clock
        self._groups = DryRunProcessGroups() if options.dry_run else ProcessGroups()
        self._opened: dict[Board, tuple[int, ExitStack]] = {}
        self._backend = backend_of(home)
        self._runners: list[Runner] = []
        self._hidden_for: dict[Board, HermesState] = {}

    def close(self) -> None:
        """Close the boards. Workers keep running, and the next dispatcher adopts them."""
        self.auto.close()
        for board in list(self._opened):
            self._close_board(board)

    def warm_up(self) -> None:
        with suppress(ConfigError):
            self.auto.warm_up(config.load(self.home))

    def tick(self, *, thorough: bool = False) -> Tick:
        tick, start_work = Tick(), True
        self.children = [child for child in self.children if child.poll() is None]
        try:
            self.config = config.load(self.home)
        except ConfigError as error:
            tick.broken, start_work = True, False
            tick.notices.append(f"automation is paused until the config can be read: {error}")
        if gateway_dispatches(self.home):
            start_work = False
            tick.notices.append("a Hermes gateway is running, so dispatching is left to it")
        self._open_boards(tick)
        if self.stores:
            self._runners = self._backend.runners() if self._options.dry_run else self._backend.check_runners()
            tick.watches_runners = bool(self._runners)
        hermes = hermes_state(self.home)
        for board in list(self.stores):
            self._run_step(tick, board, self._update_hidden, hermes)
        with ExitStack() as locks:
            for board in list(self.stores):
                report = tick.reports[board] = TickReport()
                if not (
                    self._options.dry_run
                    or locks.enter_context(self._backend.locked(board.tick_lock, wait=_LOCK_SECONDS))
                ):
                    report.skipped_locked = True
                    report.notice("another dispatcher is in the middle of a tick")
                else:
                    self._run_step(tick, board, self._supervise, thorough, start_work)
            if start_work:
                self._start_workers(tick)
        tick.live_workers = sum(len(store.workers.all()) for store in self.stores.values())
        if start_work and self.stores:
            tick.auto = self.auto.launch(self.stores, self.config, dry_run=self._options.dry_run)
        return tick

    def supervisor(self, board: Board, report: TickReport) -> Supervisor:
        # Until the config has been read, the stale timeout is unknown. So no worker is stopped as stale.
        stale_seconds = self.config.kanban.dispatch_stale_timeout_seconds if self.config.files else 0
        return Supervisor(board, self.stores[board], report, self._failure_limit, stale_seconds, self._groups)

    @property
    def _failure_limit(self) -> int:
        return self._options.failure_limit or self.config.kanban.failures_allowed

    def _update_hidden(self, tick: Tick, board: Board, hermes: HermesState) -> None:
        store = self.stores[board]
        if self._hidden_for.get(board, HermesState.ABSENT) is not hermes:
            update_all_hidden(self.home, store)
            self._hidden_for[board] = hermes
        elif expired := store.hidden.expired():
            with store.transaction():
                update_hidden(self.home, store, expired)
        if ends_at := store.hidden.next_end():
            tick.hiding_ends.append(ends_at)

    def _supervise(self, tick: Tick, board: Board, thorough: bool, start_work: bool) -> None:
        supervisor = self.supervisor(board, tick.reports[board])
        requeue_lost_runs(supervisor)
        tick.stopping |= supervisor.run(only_recorded=not start_work)
        if start_work:
            promote(self.stores[board], tick.reports[board], thorough=thorough)

    def _start_workers(self, tick: Tick) -> None:
        boards = [board for board in self.stores if not tick.reports[board].skipped_locked]
        with ExitStack() as lock:
            # max_spawn is for the whole host, so counting and starting must not overlap with another dispatcher's.
            if boards and not (
                self._options.dry_run
                or lock.enter_context(self._backend.locked(self.home.state_folder / "spawn.lock", wait=30))
            ):
                return
            workers = self._live_workers()
            # The board with the fewest workers goes first, so that a long queue starves no other board.
            for board in sorted(boards, key=lambda board: len(self.stores[board].workers.all())):
                self._run_step(tick, board, self._schedule, workers)

    def _schedule(self, tick: Tick, board: Board, workers: list[Worker]) -> None:
        store, settings = self.stores[board], self.config.kanban

        executor = (
            AllHosts(board, settings, self._runners, dry_run=self._options.dry_run)
            if self._backend.spans_hosts
            else LocalExecutor(board, settings, None if self._options.dry_run else self.children)
        )
        Scheduler(board, store, settings, self._failure_limit, tick.reports[board], workers, executor).run(
            self._options.most
        )

    def _live_workers(self) -> list[Worker]:
        workers = [worker for store in self.stores.values() for worker in store.workers.all()]
        ticked = {board.path for board in self.stores}
        for other in all_boards(self.home):
            if other.path not in ticked and other.exists():
                with suppress(TriagoError), other.read() as store:
                    workers += [
                        w for w in store.workers.all() if w.runner or self._groups.any_lives(w.pid, w.fingerprint)
                    ]
        return workers

    def _run_step(self, tick: Tick, board: Board, step: Callable[..., None], *arguments: object) -> None:
        """Run one step on one board. If the step fails, close that board for this tick, so that the others go on."""
        try:
            step(tick, board, *arguments)
        except (TriagoError, OSError) as error:
            tick.broken = True
            tick.notices.append(f"board {board.slug} is left alone: {error}")
            self._close_board(board)

    def _open_boards(self, tick: Tick) -> None:
        boards = [self._options.board] if self._options.board else all_boards(self.home)
        for board in set(self._opened) - set(boards):
            self._close_board(board)
        for board in boards:
            self._run_step(tick, board, self._open)

    def _open(self, _: Tick, board: Board) -> None:
        inode = board.storage.identity()
        if inode is not None and not self._options.board and board_details(board)["archived"]:
            inode = None
        # The file may have been restored from a backup.
        if board in self._opened and self._opened[board][0] != inode:
            self._close_board(board)
        if inode is not None and board not in self._opened:
            stack = ExitStack()
            opening = board.storage.rehearsing(self._clock) if self._options.dry_run else board.write(self._clock)
            self.stores[board] = stack.enter_context(opening)
            self._opened[board] = (inode, stack)

    def _close_board(self, board: Board) -> None:
        if board in self._opened:
            del self.stores[board]
            self._opened.pop(board)[1].close()
