"""One tick: supervise, promote and start on each board, then auto-decompose."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from orchestrator import config
from orchestrator.board.automation import current_pause, record_config_problem
from orchestrator.board.board import Board
from orchestrator.board.situation import gateway_dispatches, workers_elsewhere
from orchestrator.config import Config
from orchestrator.dispatch.lander import Lander, Pass, Turn
from orchestrator.dispatch.open_boards import OpenBoards, await_saves
from orchestrator.dispatch.remote.scheduling import AllHosts, requeue_lost_runs
from orchestrator.dispatch.schedule import LocalExecutor, Scheduler, promote
from orchestrator.dispatch.supervise import Supervisor, TickReport
from orchestrator.domain.problem import ConfigError, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Runner, Worker
from orchestrator.domain.task import Status
from orchestrator.hermes.hiding import (
    HermesState,
    hermes_state,
    hide_in_sight,
    update_all_hidden,
    update_hidden,
)
from orchestrator.home import Home
from orchestrator.planning.auto import AutoDecomposer, Launch
from orchestrator.planning.daily_limits import billed_to_agents
from orchestrator.processes import Child, DryRunProcessGroups, ProcessGroups
from orchestrator.runs.awake import Sleeps, sleeps_of
from orchestrator.store import backend_of
from orchestrator.store.database import NewerFormat
from orchestrator.store.store import Store

_LOCK_SECONDS = 1


@frozen
class Options:
    # None means every board in the home.
    board: Board | None = None
    dry_run: bool = False
    # The most workers to start on a board in one tick.
    most: int | None = None
    failure_limit: int | None = None
    # Merging and pushing are operations, which lie above this layer. With None, nothing is landed.
    land: Pass | None = None


@dataclass
class Tick:
    """What one tick did over all boards, and what the daemon needs to time the next."""

    reports: dict[Board, TickReport] = field(default_factory=dict)
    auto: Launch = field(default_factory=Launch)
    # What the merge queues have done since the last tick.
    landed: list[Turn] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    # Whether the config or a board could not be read.
    broken: bool = False
    live_workers: int = 0
    # Whether a worker was told to stop and has not yet died.
    stopping: bool = False
    # Whether there are runners to poll. A runner that falls silent writes nothing, so it would not wake the daemon.
    watches_runners: bool = False
    # When a wait ends by itself, or a task that is hidden from Hermes must be looked at again.
    wake_at: list[int] = field(default_factory=list)
    # Whether a board needs a tick soon, and had none because only so many can be open at once.
    left_boards_out: bool = False
    # Whether there are several boards, so that a line about one must name it.
    names_boards: bool = False

    def include(self, earlier: "Tick") -> None:
        """Add what an earlier tick did, on other boards or the same."""
        for board, report in earlier.reports.items():
            self.reports[board] = TickReport(**TickReport.total([report, self.reports.get(board, TickReport())]))
        self.notices[:0] = earlier.all_notices
        self.broken |= earlier.broken
        self.auto = replace(self.auto, started=(*earlier.auto.started, *self.auto.started))

    @property
    def all_notices(self) -> list[str]:
        of_boards = (notice for report in self.reports.values() for notice in report.notices)
        return list(dict.fromkeys(filter(None, [*self.notices, *of_boards, self.auto.notice])))


class Dispatcher:
    def __init__(
        self, home: Home, options: Options, clock: Callable[[], float] = time.time, *, is_daemon: bool = False
    ) -> None:
        self.home = home
        self.auto = AutoDecomposer(home, clock)
        self.lander = Lander(options.land, dry_run=options.dry_run)
        self.config = Config(())
        self.boards = OpenBoards(home, options.board, clock, dry_run=options.dry_run)
        # The boards of the current or last tick.
        self.stores: dict[Board, Store] = {}
        self.children: list[Child] = []
        self._options = options
        self._is_daemon = is_daemon
        self._clock = clock
        self._groups = DryRunProcessGroups() if options.dry_run else ProcessGroups()
        self._backend = backend_of(home)
        self._runners: list[Runner] = []
        self._sleeps = Sleeps()
        self._config_problem: str | None = None
        self._hidden_for: dict[Board, tuple[HermesState, bool, int | None]] = {}
        self._promoted: set[Board] = set()

    def close(self) -> None:
        """Close the boards. Workers keep running, and the next dispatcher adopts them."""
        self.auto.close()
        self.boards.close_all()

    def warm_up(self) -> None:
        with suppress(ConfigError):
            self.auto.warm_up(config.load(self.home))

    def tick(self, *, thorough: bool = False, every_board: bool = True) -> Tick:
        """Tick as many boards as can be open at once. While `boards.has_unseen`, others are waiting for a tick.

        With `thorough`, a board's first tick reads all its waiting tasks. Without `every_board`, a board that has
        nothing to do and has not changed is passed over.
        """
        tick = Tick()
        self.children = [child for child in self.children if child.poll() is None]
        self._sleeps = sleeps_of(self.home, clock=self._clock, save=not self._options.dry_run)
        start_work = self._read_config(tick)
        if gateway_dispatches(self.home):
            start_work = False
            tick.notices.append("a Hermes gateway is running, so dispatching is left to it")
        if pause := current_pause(self.home):
            tick.notices.append(str(pause.problem))
        self._open_boards(tick, every_board)
        if self.boards:
            self._runners = self._backend.runners() if self._options.dry_run else self._backend.check_runners()
            tick.watches_runners = bool(self._runners)
        hermes = hermes_state(self.home)
        for board in list(self.stores):
            with self._step_on(board, tick):
                self._update_hidden(tick, board, hermes, pause is not None and not pause.file)
        with ExitStack() as locks:
            for board in list(self.stores):
                report = tick.reports[board] = TickReport()
                if not self._take(locks, board.tick_lock, _LOCK_SECONDS):
                    report.skipped_locked = True
                    report.notice("another dispatcher is in the middle of a tick")
                else:
                    with self._step_on(board, tick):
                        self._supervise(tick, board, thorough, start_work)
            if start_work and not pause:
                self._start_workers(tick)
        if start_work and self.stores and not pause:
            tick.auto = self.auto.launch(self.stores, self.config, dry_run=self._options.dry_run)
        for board in list(self.stores):
            if not tick.reports[board].skipped_locked:
                with self._step_on(board, tick):
                    self.boards.note_state(board, self.stores[board])
                    if not pause:
                        self.lander.look(board, self.stores[board], anyway=every_board)
        tick.live_workers, tick.names_boards = self.boards.workers, len(self.boards) > 1
        return tick

    def supervisor(self, board: Board, report: TickReport) -> Supervisor:
        # Until the config has been read, the time limits are unknown. So no worker is stopped for passing them.
        settings, is_known = self.config.kanban, bool(self.config.files)
        return Supervisor(
            board,
            self.stores[board],
            report,
            self._failure_limit,
            settings.dispatch_stale_timeout_seconds if is_known else 0,
            self._groups,
            max_runtime_seconds=settings.max_runtime_seconds if is_known else 0,
            sleeps=self._sleeps,
            daily_agent_usd=settings.daily_agent_usd if is_known else None,
        )

    @property
    def _failure_limit(self) -> int:
        return self._options.failure_limit or self.config.kanban.failures_allowed

    def _take(self, locks: ExitStack, lock: Path, seconds: float) -> bool:
        """A dry run changes nothing, and so needs no lock."""
        return self._options.dry_run or locks.enter_context(self._backend.locked(lock, wait=seconds))

    def _read_config(self, tick: Tick) -> bool:
        problem = ""
        try:
            await_saves(self.home)
            self.config = config.load(self.home)
        except ConfigError as error:
            tick.broken = True
            tick.notices.append(problem := f"automation is paused until the config can be read: {error}")
        if not self._options.dry_run:
            config.note_in_use(self.home)
            if problem != self._config_problem:
                record_config_problem(self.home, problem)
                self._config_problem = problem
        return not problem

    def _update_hidden(self, tick: Tick, board: Board, hermes: HermesState, is_paused: bool) -> None:
        store = self.stores[board]
        if hermes is HermesState.ABSENT and store.hidden.is_empty():
            self._hidden_for.pop(board, None)
            return
        # A backup that has been restored may have been made during a pause.
        if self._hidden_for.get(board) != (state := (hermes, is_paused, board.storage.identity())):
            update_all_hidden(board, store)
            self._hidden_for[board] = state
        elif is_paused or store.takeovers.all():
            hide_in_sight(board, store, hermes)
        if expired := store.hidden.expired():
            with store.transaction():
                update_hidden(board, store, expired)
        if ends_at := store.hidden.next_end():
            tick.wake_at.append(ends_at)

    def _supervise(self, tick: Tick, board: Board, thorough: bool, start_work: bool) -> None:
        supervisor = self.supervisor(board, tick.reports[board])
        requeue_lost_runs(supervisor)
        tick.stopping |= supervisor.run(only_recorded=not start_work)
        if start_work:
            promote(self.stores[board], tick.reports[board], thorough=thorough and board not in self._promoted)
            self._promoted.add(board)

    def _start_workers(self, tick: Tick) -> None:
        boards = [
            board
            for board, store in self.stores.items()
            if not tick.reports[board].skipped_locked and store.hidden.any_in_sight([Status.READY])
        ]
        if not boards:
            return
        with ExitStack() as lock:
            # max_spawn is for the whole host, so counting and starting must not overlap with another dispatcher's.
            if not self._take(lock, self.home.spawn_lock, 30):
                tick.broken = True
                tick.notices.append("ready tasks wait: another dispatcher has been starting workers for 30 s")
                return
            # `pause` waits for this lock, so no worker starts after it has returned.
            if current_pause(self.home):
                return
            workers = [worker for store in self.stores.values() for worker in store.workers.all()]
            workers += workers_elsewhere(self.home, self.stores, self.boards.store_of)
            billed_today = cache(lambda: billed_to_agents(self.home, self._clock()))
            # The board with the fewest workers goes first, so that a long queue starves no other board.
            for board in sorted(boards, key=lambda board: len(self.stores[board].workers.all())):
                with self._step_on(board, tick):
                    self._schedule(tick, board, workers, billed_today)

    def _schedule(self, tick: Tick, board: Board, workers: list[Worker], billed_today: Callable[[], float]) -> None:
        store, settings = self.stores[board], self.config.kanban
        executor = (
            AllHosts(board, self._runners, dry_run=self._options.dry_run)
            if self._backend.spans_hosts
            else LocalExecutor(board, settings, None if self._options.dry_run else self.children)
        )
        tick.wake_at += Scheduler(
            board, store, settings, self._failure_limit, tick.reports[board], workers, executor, billed_today
        ).run(self._options.most, dry_run=self._options.dry_run)

    @contextmanager
    def _step_on(self, board: Board, tick: Tick) -> Iterator[None]:
        """If the block fails, close that board for this tick, so that the others go on."""
        try:
            yield
        except (TriagoError, OSError) as error:
            # A newer Triago may stop work in ways that this one would not notice, so it must not run on unattended.
            if self._is_daemon and isinstance(error, NewerFormat):
                raise
            tick.broken = True
            tick.notices.append(f"board {board.slug} is left alone: {error}")
            self.stores.pop(board, None)
            self.boards.close(board)

    def _open_boards(self, tick: Tick, every_board: bool) -> None:
        self.stores = {}
        for board in self.boards.due(everything=every_board):
            if len(self.stores) >= self.boards.most:
                tick.left_boards_out = self.boards.has_missed_a_change
                return
            with self._step_on(board, tick):
                if store := self.boards.open(board):
                    self.stores[board] = store
