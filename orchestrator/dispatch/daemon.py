"""Drives the dispatcher: a single tick, or a daemon that ticks whenever something may have changed."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

from orchestrator.board.board import Board, all_boards
from orchestrator.dispatch.supervise import KILL_AFTER_SECONDS, TickReport
from orchestrator.dispatch.tick import Dispatcher, Options, Tick
from orchestrator.errors import StoreError, TriagoError
from orchestrator.home import DEFAULT_BOARD, Home
from orchestrator.notify.notifier import Notifier
from orchestrator.store.backend import backend_of
from orchestrator.triage.automation import state_file
from orchestrator.triage.outcome import Outcome

# How long a single tick spends on notifications after starting its workers. Unsent ones stay in the outbox.
_NOTIFYING_SECONDS = 5
_POLL_SECONDS = 0.03
# How often the daemon checks workers' time limits, the home's files, and tasks that could not start.
_WATCH_SECONDS = 1.0


@dataclass(frozen=True)
class DispatchResult:
    tick: Tick
    decomposed: list[Outcome]

    @property
    def totals(self) -> dict[str, Any]:
        """The boards' reports added up, in Hermes's shape."""
        return TickReport.total(self.tick.reports.values())


def dispatch_once(
    home: Home, options: Options, waiting: Callable[[str], None], clock: Callable[[], float] = time.time
) -> DispatchResult:
    """Run one tick, and wait for the stops and plans that it began. `waiting` is told what is being waited for."""
    with closing(Dispatcher(home, options, clock)) as dispatcher:
        tick = dispatcher.tick()
        deadline = time.monotonic() + 2 * KILL_AFTER_SECONDS
        # There may be no later tick, so wait here for the workers that were told to stop, and kill them if need be.
        while tick.stopping and time.monotonic() < deadline:
            waiting("waiting for a worker to stop")
            time.sleep(0.02)
            tick.stopping = False
            for board in dispatcher.stores:
                with backend_of(home).locked(board.tick_lock, wait=1) as has_lock:
                    supervisor = dispatcher.supervisor(board, tick.reports[board])
                    stopping = [worker for worker in supervisor.store.workers.all() if worker.stop_reason]
                    tick.stopping |= not has_lock or sum(map(supervisor.watch, stopping)) > 0
        waiting(f"decomposing {', '.join(tick.auto.started)}" if tick.auto.started else "")
        dispatcher.auto.wait()
        if not (options.dry_run or backend_of(home).is_taken(home.daemon_lock)):
            waiting("sending notifications")
            notifier = Notifier(home, options.board, clock=clock)
            notifier.look()
            notifier.wait(_NOTIFYING_SECONDS)
            tick.notices += notifier.problems
        finished = dispatcher.auto.finished
        return DispatchResult(tick, [finished.get() for _ in range(finished.qsize())])


def run_daemon(
    home: Home,
    options: Options,
    stop: threading.Event,
    on_tick: Callable[[Tick], None],
    on_plan: Callable[[Outcome], None],
) -> None:
    home.ensure()
    with (
        ExitStack() as daemon_lock_scope,
        closing(Dispatcher(home, options)) as dispatcher,
        Notifier(home, options.board).running() as notifier,
    ):
        _take_daemon_lock(home, daemon_lock_scope)
        # Create the board now, so that it is already being watched when its first card arrives.
        with suppress(TriagoError), (options.board or Board.named(home, DEFAULT_BOARD)).write():
            pass
        dispatcher.warm_up()
        thorough = True
        while not stop.is_set():
            # Read these before the tick, so that a change made during the tick causes another tick.
            versions, files = _versions(dispatcher), _file_stamps(home)
            try:
                tick = dispatcher.tick(thorough=thorough)
            except StoreError as error:
                tick = Tick(notices=[str(error)], broken=True)
            except Exception as error:
                # The daemon runs unattended, and the next tick may succeed.
                tick = Tick(notices=[f"the tick failed: {type(error).__name__}: {error}"], broken=True)
            _take_daemon_lock(home, daemon_lock_scope)
            thorough = False
            notifier.wake()
            tick.notices += notifier.problems
            on_tick(tick)
            due = time.monotonic() + _longest_sleep(tick, dispatcher)
            next_file_check = time.monotonic() + _WATCH_SECONDS
            while not stop.is_set():
                time.sleep(_POLL_SECONDS)
                now = time.monotonic()
                if now >= due or _versions(dispatcher) != versions or not dispatcher.auto.finished.empty():
                    break
                if any(child.poll() is not None for child in dispatcher.children):
                    break
                if now >= next_file_check:
                    next_file_check = now + _WATCH_SECONDS
                    if _file_stamps(home) != files:
                        break
            while not dispatcher.auto.finished.empty():
                on_plan(dispatcher.auto.finished.get())


def _take_daemon_lock(home: Home, daemon_lock_scope: ExitStack) -> None:
    """Take the shared lock that tells other processes, such as `triago show`, that a daemon is running.

    The lock is taken again after every tick, because PostgreSQL drops it in an outage.
    """
    with suppress(StoreError), daemon_lock_scope.pop_all():
        daemon_lock_scope.enter_context(backend_of(home).locked(home.daemon_lock, wait=5, shared=True))


def _versions(dispatcher: Dispatcher) -> list[int]:
    return [store.outside_changes() for store in dispatcher.stores.values()]


def _file_stamps(home: Home) -> list[object]:
    """A value that changes when a setting, a profile, the set of boards or the state of Hermes changes."""
    folders = [home.roster.folder(name) for name in home.roster.names()]
    names = ("config.yaml", ".env", "profile.yaml", "active_profile")
    stamps: list[object] = [*folders]
    shared = (str(state_file(home)), str(home.gateway_lock), str(home.plugin_marker))
    for path in [*(f"{folder}/{name}" for folder in folders for name in names), *shared]:
        with suppress(OSError):
            stamps.append(os.stat(path).st_mtime_ns)  # noqa: PTH116
    with suppress(OSError, StoreError):
        stamps += [board.storage.identity() for board in all_boards(home)]
    return stamps


def _longest_sleep(tick: Tick, dispatcher: Dispatcher) -> float:
    """The seconds until the next tick, if nothing changes before then."""
    if tick.stopping:
        return 0.1
    waits = [dispatcher.config.kanban.dispatch_interval_seconds]
    waits += [moment - time.time() for moment in (tick.auto.again_at, *tick.hiding_ends) if moment]
    reports = tick.reports.values()
    # These can change without waking the daemon. For example, the workers that fill `max_spawn` may belong to another
    # dispatcher, on a board that this one does not watch.
    if (
        tick.live_workers
        or tick.watches_runners
        or tick.broken
        or any(r.spawn_failed or r.skipped_locked or r.is_full for r in reports)
    ):
        waits.append(_WATCH_SECONDS)
    return min(waits)
