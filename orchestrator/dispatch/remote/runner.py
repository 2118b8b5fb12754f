"""`triago worker`: tells the board what this host can run, and runs what it is sent.

A runner that loses contact with the server cannot tell whether the server is down or only this host is cut off. In the
second case a dispatcher will give its runs to another host. So the guard process pauses the runner's workers before
that can happen. When contact returns, the runner kills the workers whose runs were given away and resumes the others.
"""

import os
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import IO

from orchestrator import config, processes
from orchestrator.board.automation import hermes_pause
from orchestrator.board.board import Board, all_boards
from orchestrator.board.sandbox_trials import settings_digest
from orchestrator.dispatch.remote import guard
from orchestrator.dispatch.remote.scheduling import REPOSITORY
from orchestrator.dispatch.schedule import LocalExecutor, Placement, try_start
from orchestrator.dispatch.supervise import Supervisor, TickReport
from orchestrator.domain.problem import ConfigError, Conflict, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Offer, Runner, Stop, StopCause, Worker
from orchestrator.domain.task import Task
from orchestrator.home import DATABASE_URL, DATABASE_URL_FILE, Home
from orchestrator.locks import locked
from orchestrator.processes import ProcessGroups
from orchestrator.runs.awake import sleeps_of
from orchestrator.runs.confinement import is_sandboxed, network_gap
from orchestrator.runs.lanes import Lane, NoLane, judging_lane, lane_of
from orchestrator.store import backend_of, log_file
from orchestrator.store.database import NewerFormat
from orchestrator.store.postgres.deliveries import Receiver
from orchestrator.store.store import Store, Watch
from orchestrator.workspaces.sandboxed import remove_temporary
from profiles.profile import DEFAULT, is_starter
from profiles.yaml_file import replace_text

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
    """A runner's runs: starts those that are delivered, supervises them, and sends their output to the board."""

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
            supervisor = Supervisor(
                board,
                store,
                failure_limit=self._settings.failures_allowed,
                stale_seconds=self._settings.dispatch_stale_timeout_seconds,
                runner=self._runner,
                max_runtime_seconds=self._settings.max_runtime_seconds,
                sleeps=sleeps_of(board.home),
                daily_agent_usd=self._settings.daily_agent_usd,
            )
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
        remove_temporary(run.board.run_folder(run.worker.task_id, run.worker.run_id))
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


_POLL_SECONDS = 0.02
_PASS_SECONDS = 0.4
_OFFER_SECONDS = 1.5


@frozen
class RunnerOptions:
    """What a runner offers to do, from the options of `triago worker`."""

    # Empty means every profile in the home.
    profiles: Sequence[str]
    slots: int
    # Seconds that the runner may be silent before its runs go to other runners.
    patience: float


def serve_runs(
    home: Home, terms: RunnerOptions, drain: threading.Event, quit: threading.Event, log: Callable[[str], None]
) -> None:
    """Once `drain` is set, take no more runs and return after the last. Once `quit` is set, give the runs back."""
    home.ensure()
    url, _ = backend_of(home).runner_registry().credentials()
    # This lock comes first: `stop --all` takes a runner that has a name without it for one of an earlier release.
    with locked(home.runner_lock, wait=5, shared=True), _own_name(home) as (name, url_file):
        guard.signal_marked(f"{name} ", signal.SIGKILL)
        # The mark includes the pid, so that the guard of a dying runner does not kill its successor's workers.
        mark = f"{name} {os.getpid()} "
        url_file = url_file.with_suffix(f".{os.getpid()}.url")
        with guard.guarded(mark, url_file) as set_deadline:
            replace_text(url_file, url)
            inherited = {key: value for key, value in home.environ.items() if key not in (DATABASE_URL, "PGPASSWORD")}
            for_runs = replace(home, environ=inherited | {DATABASE_URL_FILE: str(url_file), guard.MARK: mark})
            _Service(for_runs, name, set_deadline, terms, drain, quit, log).run()


def offered_profiles(home: Home, chosen: Sequence[str]) -> dict[str, Offer]:
    """The chosen profiles. If none was chosen, every profile except the starter profiles that have no agent."""
    found, sandbox_settings = {}, settings_digest(home)
    for profile in home.roster.all():
        if chosen and profile.name not in chosen:
            continue
        own = lane_of(home, profile.name)
        judging = judging_lane(home, profile.name, own)
        is_idle = not chosen and isinstance(own, NoLane) and own.lacks_agent and is_starter(profile)
        # The default profile judges most roots, which the model lane can do without an agent.
        if not is_idle or profile.name == DEFAULT:
            found[profile.name] = Offer(
                profile.description,
                profile.description_auto,
                routable=profile.routable and not is_idle,
                lane=own.name if isinstance(own, Lane) else "",
                judging_lane=judging.name if isinstance(judging, Lane) else "",
                remedy=str(own.problem) if isinstance(own, NoLane) else "",
                is_sandboxed=is_sandboxed(home, profile.name),
                sandbox_settings=sandbox_settings,
                network_gap=network_gap(home, profile.name) if isinstance(own, Lane) else "",
            )
    return found


@dataclass
class _Service:
    """The runner's threads. They receive runs, supervise them, check contact with the server, and feed the guard."""

    _home: Home
    _name: str
    _set_deadline: Callable[[float], object]
    _terms: RunnerOptions
    _drain: threading.Event
    _quit: threading.Event
    _log: Callable[[str], None]

    def __post_init__(self) -> None:
        home, name, terms = self._home, self._name, self._terms
        self._runs = Runs(home, name, terms.patience, self._log)
        self._registry = backend_of(home).runner_registry()
        self._receiver = Receiver(self._registry.server, name, terms.slots, terms.patience, self._runs.start)
        self._stopped = threading.Event()
        self._published: tuple[Runner, int | None] | None = None
        self._offers, self._offered_at = offered_profiles(home, terms.profiles), time.monotonic()
        self._last_contact_at = guard.clock()
        self._watches: dict[Board, Watch] = {}
        # The version at which each board was last seen to have no run for this runner.
        self._idle_at: dict[Board, object] = {}
        # The current error of each activity that is failing.
        self._errors: dict[object, str] = {}
        self._newer_format: NewerFormat | None = None

    def run(self) -> None:
        runnable = ", ".join(name for name, offer in self._offers.items() if offer.lane)
        self._log(f"{self._name} runs {runnable or 'nothing yet'}, {self._terms.slots} at once")
        for name, offer in self._offers.items():
            if not offer.lane:
                self._log(f"tasks of {name} cannot start here: {offer.remedy}")
        jobs = (lambda: self._receiver.run(self._stopped), self._check_contact, self._supervise)
        threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        self._renew_guard_deadline()
        self._stopped.set()
        # Let the receiver remove its heartbeat, so that dispatchers stop sending runs at once.
        threads[0].join(2)
        if self._newer_format:
            raise NewerFormat(f"The runner has stopped. {self._newer_format}")

    def _renew_guard_deadline(self) -> None:
        """Keep moving the guard's deadline. This thread must never wait on the network."""
        was_cut_off = is_draining = False
        sent_deadline = None
        while not self._stopped.is_set():
            if (deadline := self._last_contact_at + self._terms.patience / 2) != sent_deadline:
                try:
                    self._set_deadline(sent_deadline := deadline)
                except BrokenPipeError:
                    guard.signal_marked(self._home.environ[guard.MARK], signal.SIGKILL)
                    raise Conflict("The runner's guard process has died, so its runs were killed.") from None
            if self._drain.is_set() and not is_draining:
                self._log("taking no more runs, and waiting for those under way. A second signal gives them back")
                is_draining = True
            is_cut_off = guard.clock() > deadline
            if is_cut_off and self._quit.is_set():
                return
            if is_cut_off != was_cut_off:
                self._log("out of touch with the board, so the runs are paused" if is_cut_off else "in touch again")
            was_cut_off = is_cut_off
            time.sleep(0.05)

    def _check_contact(self) -> None:
        """Keep confirming that the server lists this runner as alive, and publish what the runner offers."""
        while not self._stopped.is_set():
            is_listed = True
            with self._surviving_errors("touch"):
                began, seen = guard.clock(), self._registry.find(self._name)
                is_listed = seen is not None
                if seen and seen.is_alive:
                    self._runs.kill_reassigned()
                    self._note_standstill()
                    self._last_contact_at = began
            with self._surviving_errors("offer"):
                self._publish(is_listed=is_listed)
            self._stopped.wait(_PASS_SECONDS if self._published and self._published[1] else _PASS_SECONDS / 8)

    def _note_standstill(self) -> None:
        """The time for which the guard has paused the workers must not count against their limits."""
        if (overdue := guard.clock() - self._last_contact_at - self._terms.patience / 2) > 0:
            sleeps_of(self._home, standstill=overdue)

    def _publish(self, *, is_listed: bool) -> None:
        if time.monotonic() - self._offered_at > _OFFER_SECONDS:
            with self._surviving_errors("profiles"):
                self._offers = offered_profiles(self._home, self._terms.profiles)
            self._offered_at = time.monotonic()
        # The file is on this host, where a dispatcher elsewhere cannot see it.
        slots = 0 if self._drain.is_set() or hermes_pause(self._home) else self._terms.slots
        folders = {question: _is_here(question) for question in self._registry.questions()}
        now = Runner(self._name, self._home.host, slots, self._offers, folders, True, False), self._receiver.worker_id
        if now != self._published or not is_listed:
            self._registry.publish(*now, self._terms.patience)
            self._published = now

    def _supervise(self) -> None:
        while not self._stopped.is_set():
            with self._surviving_errors("boards"):
                self._note_standstill()
                self._runs.read_settings()
                takes_no_more = self._drain.is_set() and self._published and self._published[0].slots == 0
                on_record = 0
                for board in all_boards(self._home):
                    with self._surviving_errors(board):
                        on_record += self._supervise_board(board)
                if takes_no_more and not on_record and self._runs.is_idle():
                    self._stopped.set()
            due = time.monotonic() + _PASS_SECONDS
            while not self._stopped.wait(_POLL_SECONDS) and time.monotonic() < due:
                if self._runs.any_has_exited() and not self._errors:
                    break

    def _supervise_board(self, board: Board) -> int:
        """Returns how many runs are on record. A board that had none is passed over until it changes."""
        if board not in self._watches:
            self._watches[board] = board.watch()
        version = self._watches[board].version()
        if self._idle_at.pop(board, None) != version and board.exists():
            try:
                on_record = self._runs.supervise(board, is_quitting=self._quit.is_set())
            except NewerFormat as error:
                # No request to stop could reach this board's workers. Those of the other boards may finish.
                self._newer_format = error
                self._drain.set()
                self._runs.kill_all_on(board)
                raise
            if on_record or self._runs.has_any_on(board):
                return on_record
        self._idle_at[board] = version
        return 0

    @contextmanager
    def _surviving_errors(self, activity: object) -> Iterator[None]:
        """Report a failure once and carry on: the runner is unattended, and the next try may succeed."""
        try:
            yield
            self._errors.pop(activity, None)
        except Exception as error:
            message = str(error) if isinstance(error, TriagoError) else f"{type(error).__name__}: {error}"
            if message not in list(self._errors.values()):
                self._log(message)
            self._errors[activity] = message


@contextmanager
def _own_name(home: Home) -> Iterator[tuple[str, Path]]:
    """Yield the runner's name and the lock file that reserves it.

    The name survives a restart of the runner, and is unique even among cloned machines.
    """
    digest = zlib.crc32(f"{processes.boot()} {home.root}".encode())
    for number in count(1):
        with locked(path := home.runner_names / f"{digest:08x}-{number}.lock", wait=0) as has_lock:
            if has_lock:
                yield f"{home.host[:100]}/{path.stem}", path
                return


def _is_here(question: str) -> bool:
    """Answer a dispatcher's question whether this host has a folder, or a repository around a folder."""
    folder = Path(os.path.expanduser(question.removeprefix(REPOSITORY)))  # noqa: PTH111
    try:
        if question.startswith(REPOSITORY):
            is_bare = (folder / "objects").is_dir()
            return folder.is_absolute() and (
                is_bare or any((one / ".git").exists() for one in [folder, *folder.parents])
            )
        return folder.is_absolute() and folder.is_dir()
    except OSError:
        return False
