"""Drives the dispatcher, as one tick or as a daemon, and ends the daemons that an earlier release left running."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from orchestrator import processes
from orchestrator.board.board import Board
from orchestrator.dispatch.indexer import Indexer
from orchestrator.dispatch.open_boards import stamps
from orchestrator.dispatch.polling import Poll, Poller
from orchestrator.dispatch.supervise import KILL_AFTER_SECONDS, Supervisor, TickReport
from orchestrator.dispatch.tick import Dispatcher, Options, Tick
from orchestrator.domain.problem import StoreError, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.locks import is_held_by
from orchestrator.notify.digest import NewsSource
from orchestrator.notify.notifier import Notifier
from orchestrator.planning.attempts import Outcome
from orchestrator.runs.awake import noting_standstills
from orchestrator.store import backend_of
from orchestrator.store.database import NewerFormat
from orchestrator.store.store import Store

# How long a single tick spends on notifications after starting its workers. Unsent ones stay in the outbox.
_NOTIFYING_SECONDS = 5
_POLL_SECONDS = 0.03
_POLLING_SHARE = 0.02
# How often the daemon checks workers' time limits, the home's files, and tasks that could not start.
_WATCH_SECONDS = 1.0


@frozen
class DispatchResult:
    tick: Tick
    decomposed: list[Outcome]

    def json(self) -> dict[str, Any]:
        """The boards' reports added up, in Hermes's shape, with the plans and the notices."""
        plans = {"auto_decomposed": [outcome.json() for outcome in self.decomposed], "notices": self.tick.all_notices}
        landed = {"merge_queue": list(map(asdict, self.tick.landed))}
        return TickReport.total(self.tick.reports.values()) | plans | landed


def dispatch_once(
    home: Home,
    options: Options,
    waiting: Callable[[str], None],
    clock: Callable[[], float] = time.time,
    news: NewsSource | None = None,
) -> DispatchResult:
    """Run one tick, and wait for the stops, plans and landings it began. `waiting` is told what is being waited for."""
    with closing(Dispatcher(home, options, clock)) as dispatcher:
        tick = _tick_and_await_stops(dispatcher, waiting, every_board=True)
        # There may be more boards than can be open at once.
        while tick.left_boards_out and dispatcher.boards.has_unseen:
            earlier, tick = tick, _tick_and_await_stops(dispatcher, waiting, every_board=False)
            has_new_boards = not tick.reports.keys() <= earlier.reports.keys()
            tick.include(earlier)
            if not has_new_boards:
                break
        waiting(f"decomposing {', '.join(tick.auto.started)}" if tick.auto.started else "")
        dispatcher.auto.wait()
        if dispatcher.lander.is_busy:
            waiting("landing finished work")
            dispatcher.lander.wait()
        tick.landed = dispatcher.lander.take_finished()
        if not (options.dry_run or backend_of(home).is_taken(home.daemon_lock)):
            waiting("sending notifications")
            notifier = Notifier(home, options.board, news=news, clock=clock)
            notifier.look()
            notifier.wait(_NOTIFYING_SECONDS)
            tick.notices += notifier.problems
        finished = dispatcher.auto.finished
        return DispatchResult(tick, [finished.get() for _ in range(finished.qsize())])


def _tick_and_await_stops(dispatcher: Dispatcher, waiting: Callable[[str], None], *, every_board: bool) -> Tick:
    tick = dispatcher.tick(every_board=every_board)
    deadline = time.monotonic() + 2 * KILL_AFTER_SECONDS
    # There may be no later tick, so wait here for the workers that were told to stop, and kill them if need be.
    while tick.stopping and time.monotonic() < deadline:
        waiting("waiting for a worker to stop")
        time.sleep(0.02)
        tick.stopping = False
        for board in dispatcher.stores:
            with board.backend.locked(board.tick_lock, wait=1) as has_lock:
                supervisor = dispatcher.supervisor(board, tick.reports[board])
                stopping = [worker for worker in supervisor.store.workers.all() if worker.stop]
                tick.stopping |= not has_lock or sum(map(supervisor.watch, stopping)) > 0
    return tick


def run_daemon(
    home: Home,
    options: Options,
    stop: threading.Event,
    on_tick: Callable[[Tick], None],
    on_plan: Callable[[Outcome], None],
    polls: Sequence[Poll] = (),
    news: NewsSource | None = None,
) -> None:
    home.ensure()
    with (
        ExitStack() as daemon_lock_scope,
        closing(Dispatcher(home, options, is_daemon=True)) as dispatcher,
        Notifier(home, options.board, news=news).running(is_told_of_changes=True) as notifier,
        noting_standstills(home) as check_for_standstill,
        Poller(home, options.board, polls).running() as poller,
        Indexer().running() as indexer,
    ):
        _take_daemon_lock(home, daemon_lock_scope)
        # Create the board now, so that it is already being watched when its first card arrives.
        with suppress(TriagoError), (options.board or Board.named(home, DEFAULT_BOARD)).write():
            pass
        dispatcher.warm_up()
        last_files, last_round = None, 0.0
        while not stop.is_set():
            # Read before the tick, so that a change made during the tick causes another tick.
            files = stamps(home)
            interval = dispatcher.config.kanban.dispatch_interval_seconds
            if every_board := files != last_files or time.monotonic() - last_round >= interval:
                last_files, last_round = files, time.monotonic()
            check_for_standstill()
            try:
                tick = dispatcher.tick(thorough=True, every_board=every_board)
            except NewerFormat as error:
                raise NewerFormat("The dispatcher has stopped, and its workers go on. ", error) from None
            except StoreError as error:
                tick = Tick(notices=[str(error)], broken=True)
            except Exception as error:
                # The daemon runs unattended, and the next tick may succeed.
                tick = Tick(notices=[f"the tick failed: {type(error).__name__}: {error}"], broken=True)
            if tick.broken and not tick.reports:
                # The tick may have ended half way through a board.
                last_files = None
            _take_daemon_lock(home, daemon_lock_scope)
            notifier.wake(tick.reports)
            indexer.wake(tick.reports)
            tick.notices += notifier.problems
            tick.notices += [poller.news.get() for _ in range(poller.news.qsize())]
            tick.landed = dispatcher.lander.take_finished()
            on_tick(tick)
            _await_change(dispatcher, poller, stop, files, _longest_sleep(tick, dispatcher))
            while not dispatcher.auto.finished.empty():
                on_plan(dispatcher.auto.finished.get())


def _await_change(
    dispatcher: Dispatcher, poller: Poller, stop: threading.Event, files: list[object], seconds: float
) -> None:
    now, pause = time.monotonic(), _POLL_SECONDS
    due, next_file_check = now + seconds, now + _WATCH_SECONDS
    while not stop.is_set():
        time.sleep(pause)
        now = time.monotonic()
        cost = time.thread_time()
        if now >= due or dispatcher.boards.has_changed() or not dispatcher.auto.finished.empty():
            return
        if not dispatcher.lander.finished.empty():
            return
        # With hundreds of boards, looking at each would otherwise keep a core busy.
        pause = min(max(_POLL_SECONDS, (time.thread_time() - cost) / _POLLING_SHARE), _WATCH_SECONDS)
        if not poller.news.empty() or any(child.poll() is not None for child in dispatcher.children):
            return
        if now >= next_file_check:
            next_file_check = now + _WATCH_SECONDS
            if stamps(dispatcher.home) != files:
                return


def _take_daemon_lock(home: Home, daemon_lock_scope: ExitStack) -> None:
    """Take the shared lock that tells other processes, such as `triago show`, that a daemon is running.

    The lock is taken again after every tick, because PostgreSQL drops it in an outage.
    """
    with suppress(StoreError), daemon_lock_scope.pop_all():
        daemon_lock_scope.enter_context(backend_of(home).locked(home.daemon_lock, wait=5, shared=True))


def _longest_sleep(tick: Tick, dispatcher: Dispatcher) -> float:
    """The seconds until the next tick, if nothing changes before then."""
    if tick.stopping or (tick.left_boards_out and dispatcher.boards.has_unseen):
        return 0.1
    waits = [dispatcher.config.kanban.dispatch_interval_seconds]
    waits += [moment - time.time() for moment in (tick.auto.again_at, *tick.wake_at) if moment]
    reports = tick.reports.values()
    # These can change without waking the daemon. For example, the workers that fill `max_spawn` may belong to another
    # dispatcher, on a board that this one does not watch.
    if (
        tick.live_workers
        or tick.watches_runners
        or tick.broken
        or tick.left_boards_out
        or any(r.spawn_failed or r.skipped_locked or r.is_full or r.watches_base for r in reports)
    ):
        waits.append(_WATCH_SECONDS)
    return min(waits)


# Ends the daemons and runners that an earlier release left running. Such a daemon may know no pause, and goes on
# writing to a board that has been upgraded under it. Such a runner cannot read an upgraded board, so no request to stop
# reaches its workers. Later ones obey the pause, and exit by themselves at a format that they do not know. The locks
# that a process holds tell the two kinds apart, whatever the formats' numbers.

# On a server, a daemon may move its lock to another connection between the question and the look at its sockets.
_LOOKS = 3
_SECONDS_BETWEEN_LOOKS = 0.1


def end_daemons(home: Home) -> list[int]:
    """Ends those that provably hold the home's old lock, and returns their pids. Their workers go on."""
    backend, ended = backend_of(home), []
    for _ in range(_LOOKS):
        if not backend.is_taken(home.old_daemon_lock):
            break
        found = [one for one in _running("daemon", "serve") if backend.is_held_by(home.old_daemon_lock, one.pid)]
        ended += processes.end_all(found, KILL_AFTER_SECONDS)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return ended


def surviving_daemon(home: Home) -> str | None:
    """What to tell a person if such a daemon still runs: it is another user's, say, or on another host."""
    backend = backend_of(home)
    if not backend.is_taken(home.old_daemon_lock):
        return None
    suspects = [
        str(one.pid)
        for one in _running("daemon", "serve")
        if _may_serve(one, home) and not backend.is_held_by(home.daemon_lock, one.pid)
    ]
    clues = [f"It holds {backend.describe_lock(home.old_daemon_lock)}."]
    clues += [f"On this host it may be pid {' or '.join(suspects)}."] if suspects else []
    return (
        "A daemon of an earlier release could not be ended, and may go on starting work. "
        f"{' '.join(clues)} End it, and run this again."
    )


def end_runners(home: Home) -> dict[str, int]:
    """Kills this home's, whose guards then kill their workers. Returns each one's pid by the last part of its name."""
    ended = {}
    name_locks = list(home.runner_names.glob("*.lock"))
    for process in _running("worker") if name_locks else ():
        held = [lock for lock in name_locks if is_held_by(lock, process.pid)]
        # SIGTERM would let the runs finish.
        if held and not is_held_by(home.runner_lock, process.pid) and processes.end_all([process], 0):
            ended[held[0].stem] = process.pid
    return ended


def settle_runs(board: Board, store: Store, ended_runners: dict[str, int]) -> None:
    """Does what the runners that were killed would have done with the requests to stop their workers."""
    for run_id, runner in [(worker.run_id, worker.runner or "") for worker in store.workers.all()]:
        if runner.rpartition("/")[2] in ended_runners:
            supervisor = Supervisor(board, store, runner=runner)
            deadline = time.monotonic() + 2 * KILL_AFTER_SECONDS
            while (worker := store.workers.find(run_id)) and supervisor.watch(worker) and time.monotonic() < deadline:
                time.sleep(0.02)


def _running(*verbs: str) -> list[psutil.Process]:
    """This host's processes whose command line is Triago's, with one of these verbs."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if {*verbs} & {*(words := process.info["cmdline"] or [])}
        and {"triago", "orchestrator"} & {Path(word).name for word in words}
    ]


def _may_serve(process: psutil.Process, home: Home) -> bool:
    """Daemons of several homes may share a server. On SQLite, one that names another home is ruled out."""
    named = processes.variable_of(process.pid, "HERMES_HOME")
    return bool(home.database_url) or not named or Home.locate({"HERMES_HOME": named}).root == home.root
