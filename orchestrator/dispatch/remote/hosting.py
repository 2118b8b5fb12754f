"""A runner's runs: starts those that are delivered, supervises them, and sends their output to the board."""

import os
import shutil
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from orchestrator import config, processes
from orchestrator.board.board import Board
from orchestrator.config import KanbanSettings
from orchestrator.dispatch.schedule import LocalExecutor, Placement, try_start
from orchestrator.dispatch.supervise import Supervisor, TickReport
from orchestrator.domain.problem import ConfigError, Conflict, TriagoError
from orchestrator.domain.run import Stop, StopCause, Worker
from orchestrator.domain.task import Task
from orchestrator.home import Home
from orchestrator.processes import ProcessGroups
from orchestrator.runs.awake import sleeps_of
from orchestrator.store import log_file
from orchestrator.store.store import Store

# A board's slug and a run's id.
Key = tuple[str, int]


@dataclass
class _Started:
    """A worker process that this runner has started."""

    board: Board
    worker: Worker
    process: processes.Child
    # The task's log, kept open because a later run may rotate it, and where this run's output begins there.
    log: IO[bytes]
    log_start: int
    # The size and checksum of the output that has been sent, and the file's size and time when it was read.
    sent: int = 0
    checksum: int = 0
    seen: tuple[int, int] | None = None
    has_ended: bool = False


class Runs:
    def __init__(self, home: Home, runner: str, patience: float, log_message: Callable[[str], None]) -> None:
        self._home, self._runner, self._patience, self._log_message = home, runner, patience, log_message
        self._settings = config.load(home).kanban
        self._lock = threading.Lock()
        # Each start takes a connection to the server, so they take turns.
        self._launching = threading.Lock()
        self._starting: set[Key] = set()
        self._started: dict[Key, _Started] = {}
        self._undelivered_since: dict[Key, float] = {}

    def is_idle(self) -> bool:
        return not (self._starting or self._started)

    def has_any_on(self, board: Board) -> bool:
        return any(slug == board.slug for slug, _ in [*self._starting, *self._started])

    def any_has_exited(self) -> bool:
        return any(run.process.poll() is not None for run in list(self._started.values()))

    def start(self, slug: str, run_id: int) -> None:
        """Start a delivered run. A delivery that comes twice, or after its run is over, is ignored."""
        key, board = (slug, run_id), Board(self._home, slug, self._home.board_file(slug))
        with self._lock:
            if key in self._starting or key in self._started:
                return
            self._starting.add(key)
        try:
            with self._launching, board.write() as store:
                worker = store.workers.find(run_id)
                task = store.tasks.find(worker.task_id) if worker else None
                if worker and task and task.current_run_id == run_id and not (worker.pid or worker.stop):
                    self._launch(board, store, task, key)
        except TriagoError as error:
            # `supervise` will find that the run has no process, and queue its task again.
            self._log_message(f"run {run_id} was not started: {error}")
        finally:
            self._starting.discard(key)

    def _launch(self, board: Board, store: Store, task: Task, key: Key) -> None:
        children: list[processes.Child] = []
        here, report = LocalExecutor(board, self._settings, children), TickReport()

        def start() -> None:
            if not isinstance(placement := here.placement_for(store, task, []), Placement):
                raise Conflict(str(placement.problem))
            here.start(store, task, placement)

        if try_start(board, store, task, start, self._settings.failures_allowed, report):
            (process,) = children
            log_start = int((board.run_folder(task.id, key[1]) / "log-start").read_text())
            worker = Worker(key[1], task.id, "", process.pid, processes.fingerprint(process.pid) or "", "", "")
            self._started[key] = _Started(board, worker, process, board.log(task.id).open("rb", buffering=0), log_start)
            report.notice(f"started {task.id} for {task.assignee}")
        for notice in report.notices:
            self._log_message(notice)

    def kill_reassigned(self) -> None:
        """Kill the workers whose runs went to another runner. This only reads, so it is quick to do before resuming."""
        for key, run in list(self._started.items()):
            if run.process.poll() is None:
                with run.board.read() as store:
                    if store.workers.find(key[1]) is None:
                        self._kill(run)

    def kill_all_on(self, board: Board) -> None:
        """Kill and forget the workers of a board that can no longer be read."""
        for run in [run for (slug, _), run in list(self._started.items()) if slug == board.slug]:
            self._kill(run)
            self._forget(run)

    def supervise(self, board: Board, *, is_quitting: bool) -> int:
        """Look at this runner's runs on a board, and return how many were on record.

        With `is_quitting`, each run is stopped and its task is queued again.
        """
        with board.write() as store:
            # List the local processes before reading the workers' rows. A row is stored before its process starts. So
            # if a listed process has no row, its run has certainly been taken from this runner.
            local = {key: run for key, run in list(self._started.items()) if key[0] == board.slug}
            workers = {(board.slug, worker.run_id): worker for worker in store.workers.at(self._runner)}
            supervisor = _supervisor(board, store, self._settings, self._runner)
            for key, run in local.items():
                self._watch(supervisor, run, workers.get(key), is_quitting)
            for key in workers.keys() - local.keys() - self._starting - self._started.keys():
                self._handle_missing_process(supervisor, key, workers[key], is_quitting)
        return len(workers)

    def read_settings(self) -> None:
        with suppress(ConfigError):
            self._settings = config.load(self._home).kanban
            config.note_in_use(self._home)

    def _watch(self, supervisor: Supervisor, run: _Started, worker: Worker | None, is_quitting: bool) -> None:
        store = supervisor.store

        def finish(_: Worker) -> None:
            # A worker that was killed could not wait for its last output to be saved.
            log_file.wait_for_writer(run.log.fileno())
            self._send_log(store, run)
            run.has_ended = True

        self._send_log(store, run)
        if worker is None:
            self._kill(run)
        elif is_quitting and not worker.stop:
            supervisor.stop(worker, Stop(StopCause.RECLAIMED, "its runner was stopped"))
        else:
            replace(supervisor, before_reaping=finish).watch(worker)
        if worker is None or run.has_ended:
            self._forget(run)

    def _forget(self, run: _Started) -> None:
        run.process.wait()
        run.log.close()
        shutil.rmtree(run.board.run_folder(run.worker.task_id, run.worker.run_id), ignore_errors=True)
        del self._started[run.board.slug, run.worker.run_id]

    def _handle_missing_process(self, supervisor: Supervisor, key: Key, worker: Worker, is_quitting: bool) -> None:
        """Deal with a run that is assigned to this runner, but has no process here.

        Its delivery may be under way, so the run gets some time. Otherwise the delivery was lost or the runner was
        restarted, and the task is queued again.
        """
        waited = time.monotonic() - self._undelivered_since.setdefault(key, time.monotonic())
        if worker.pid or worker.stop or is_quitting or waited > self._patience:
            why = f"{self._runner} was restarted" if worker.pid else f"{self._runner} did not start it"
            supervisor.abandon_run(worker, why, is_failure=worker.pid > 0)
        horizon = time.monotonic() - 2 * self._patience
        self._undelivered_since = {key: since for key, since in self._undelivered_since.items() if since > horizon}

    def _kill(self, run: _Started) -> None:
        brief = run.board.brief_file(run.worker.task_id, run.worker.run_id)
        if run.process.poll() is None:
            self._log_message(f"killed the worker of {run.worker.task_id}, whose run was given up")
        ProcessGroups().end(run.worker.pid, run.worker.fingerprint, str(brief), force=True)

    def _send_log(self, store: Store, run: _Started) -> None:
        """Make the server's copy of the run's output the same as the file's, which is already masked and bounded."""
        facts = os.fstat(run.log.fileno())
        if run.seen == (seen := (facts.st_size, facts.st_mtime_ns)):
            return
        output = os.pread(run.log.fileno(), max(0, facts.st_size - run.log_start), run.log_start)
        # Once the log's middle has been cut out, what was sent is no longer its start.
        position = run.sent if zlib.crc32(output[: run.sent]) == run.checksum else 0
        most_bytes = self._settings.worker_log_rotate_bytes * (1 + self._settings.worker_log_backup_count)
        store.logs.add(run.worker.task_id, run.worker.run_id, position, output[position:], most_bytes)
        run.sent, run.checksum, run.seen = len(output), zlib.crc32(output), seen


def _supervisor(board: Board, store: Store, settings: KanbanSettings, runner: str) -> Supervisor:
    stale_seconds = settings.dispatch_stale_timeout_seconds
    supervisor = Supervisor(
        board, store, TickReport(), settings.failures_allowed, stale_seconds, ProcessGroups(), runner
    )
    limits = replace(
        supervisor, max_runtime_seconds=settings.max_runtime_seconds, daily_agent_usd=settings.daily_agent_usd
    )
    return replace(limits, sleeps=sleeps_of(board.home))
