"""Watches running tasks and their processes. A claim is freed only once its worker is known to be dead.

Every step is decided from the board and the process table, so any dispatcher can carry on from any other.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from orchestrator import processes
from orchestrator.agents import PROGRAMS, in_lane
from orchestrator.agents.reading import Reading
from orchestrator.board import bounds, runs
from orchestrator.board.board import Board
from orchestrator.board.holds import HoldCause
from orchestrator.domain.run import RunOutcome, RunPhase, Stop, StopCause, Worker
from orchestrator.domain.task import Status, Task
from orchestrator.planning.daily_limits import billed_to_agents
from orchestrator.runs import metering
from orchestrator.runs.awake import Sleeps
from orchestrator.runs.endings import Ending, reopen_if_premature
from orchestrator.store import log_file
from orchestrator.store.store import Store
from orchestrator.workspaces.sandboxed import remove_temporary

# The time between SIGTERM and SIGKILL.
KILL_AFTER_SECONDS = 5
# The time that a worker has to exit by itself once it has reported.
EXIT_AFTER_REPORT_SECONDS = 120
_EXITED_BY_ITSELF = (None, Stop(StopCause.LEFTOVERS))
_SILENCE_SECONDS = 3600
_REGISTRATION_SECONDS = 10
_LATEST_START_SECONDS = 120
_RENEW_SECONDS = 120
# How often a living worker's use is recorded. Each record wakes every dispatcher and page.
_METER_SECONDS = 5
# An agent that would wait longer than this for a limit to reset gives up its place instead.
_LONGEST_RETRY_SECONDS = 60


@dataclass
class TickReport:
    """What one tick did on one board. The strings in the lists are task ids, except in `notices`."""

    reclaimed: int = 0
    promoted: int = 0
    spawned: list[dict[str, str]] = field(default_factory=list)
    crashed: list[str] = field(default_factory=list)
    timed_out: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    auto_blocked: list[str] = field(default_factory=list)
    skipped_unassigned: list[str] = field(default_factory=list)
    skipped_nonspawnable: list[str] = field(default_factory=list)
    skipped_per_profile_capped: list[str] = field(default_factory=list)
    auto_assigned_default: list[str] = field(default_factory=list)
    respawn_guarded: list[str] = field(default_factory=list)
    spawn_failed: list[str] = field(default_factory=list)
    skipped_locked: bool = False
    is_full: bool = False
    # Whether a task waits for its base branch to be mended.
    watches_base: bool = False
    # Messages for a person, such as why work is not starting.
    notices: list[str] = field(default_factory=list)

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    @staticmethod
    def total(reports: Iterable["TickReport"]) -> dict[str, Any]:
        summed = asdict(TickReport())
        for report in reports:
            for name, value in asdict(report).items():
                summed[name] = (summed[name] or value) if isinstance(value, bool) else summed[name] + value
        del summed["is_full"], summed["watches_base"]
        return summed


@dataclass
class Supervisor:
    board: Board
    store: Store
    report: TickReport = field(default_factory=TickReport)
    failure_limit: int = 1
    stale_seconds: int = 0
    groups: processes.ProcessGroups = field(default_factory=processes.ProcessGroups)
    # The name of the runner that is supervising, or None in a dispatcher. A supervisor can signal only the workers that
    # have the same `runner`.
    runner: str | None = None
    before_reaping: Callable[[Worker], None] = lambda _: None
    # The limit on a run of a task that has none of its own. 0 means no limit.
    max_runtime_seconds: int = 0
    sleeps: Sleeps = field(default_factory=Sleeps)
    daily_agent_usd: float | None = None

    def run(self, *, only_recorded: bool = False) -> bool:
        """Look at every worker once. Returns True while any is being stopped.

        With `only_recorded`, running tasks that have no worker on record are left alone, since Hermes may own them.
        """
        for task in [] if only_recorded else self.store.queue.running():
            if not self.adopt(task):
                self._free_if_abandoned(task)
        if not only_recorded and self.store.holds.with_cause(HoldCause.RED_BASE):
            from orchestrator.runs.checking import release_mended

            self.report.watches_base = release_mended(self.board, self.store)
        return sum(map(self.watch, self.store.workers.all())) > 0

    def adopt(self, task: Task) -> bool:
        """Record the worker of a running task that another program started, if that worker lives.

        Returns whether the task is running and now has a worker on record.
        """
        if task.status != Status.RUNNING:
            return False
        store, pid = self.store, task.worker_pid
        if store.workers.find(task.current_run_id or 0):
            return True
        # The pid may be that of a process on another host.
        if self.board.backend.spans_hosts:
            return False
        if not (pid and pid > 1 and self._is_worker_of(pid, task) and (fingerprint := processes.fingerprint(pid))):
            return False
        with store.transaction():
            if store.tasks.find(task.id) == task:
                run_id = task.current_run_id or store.runs.open(task, task.claim_lock, task.claim_expires)
                store.tasks.update(task, current_run_id=run_id)
                folder = task.workspace_path or ""
                store.workers.put(Worker(run_id, task.id, task.assignee or "", pid, fingerprint, folder, "adopted"))
        return True

    def _is_worker_of(self, pid: int, task: Task) -> bool:
        """Whether the process is the task's worker, and not another program with a reused pid."""
        if named := processes.variable_of(pid, "HERMES_KANBAN_TASK"):
            return named == task.id
        # Only for a program that does not tell its workers their task, since setting the clock moves this time.
        start = processes.started_at(pid)
        return start is not None and -2 <= start - self._claimed_at(task) <= _LATEST_START_SECONDS

    def _awake_since(self, moment: int) -> int:
        return self.sleeps.awake_between(moment, self.store.now())

    def _claimed_at(self, task: Task) -> int:
        run = self.store.runs.find(task.current_run_id)
        return run.started_at if run else task.started_at or 0

    def _free_if_abandoned(self, task: Task) -> None:
        """Queue a running task with no worker on record again, if its claim has expired or its process is gone.

        Such a task was claimed by hand or by Hermes, or was left by a dispatcher that died.
        """
        store, pid = self.store, task.worker_pid
        started_by_triago = self.board.run_folder(task.id, task.current_run_id or 0).exists()
        # This cannot cause a double run: a worker that registers too late is refused, and does not start.
        never_registered = started_by_triago and self._awake_since(self._claimed_at(task)) > _REGISTRATION_SECONDS
        renewed_at = task.last_heartbeat_at or self._claimed_at(task)
        is_expired = never_registered or self._awake_since(renewed_at) > (task.claim_expires or 0) - renewed_at
        has_crashed = pid and (task.claim_lock or "").rpartition(":")[0] == runs.this_host()
        if not (is_expired or has_crashed):
            return
        with store.transaction():
            if store.tasks.find(task.id) != task:
                return
            if is_expired:
                runs.end_run(store, task, runs.reclaimed(task, "its claim expired"))
                self.report.reclaimed += 1
            else:
                payload = {"pid": pid, "claimer": task.claim_lock}
                self._crash(task, payload, f"its worker (pid {pid}) is gone")
        self._fetch_branch(task.id)

    def _fetch_branch(self, task_id: str) -> None:
        """For a run that was killed or abandoned, and so has not fetched its commits itself."""
        if self.store.workspaces.of(task_id).state and not self.groups.is_dry_run:
            from orchestrator.runs.collecting import fetch_after_run

            fetch_after_run(self.board, self.store, task_id, wait=False)

    def watch(self, worker: Worker) -> bool:
        """Stop the worker if it is due to stop, and reap it once it is dead. Returns True while it is being stopped."""
        if worker.runner != self.runner:
            return worker.stop is not None
        reopen_if_premature(self.store, worker)
        if self.groups.any_lives(worker.pid, worker.fingerprint, self._environment_mark(worker)):
            if worker.stop_sent_at is None:
                if (cause := worker.stop.cause if worker.stop else self._reason_to_stop(worker)) is None:
                    return False
                worker = self.stop(worker, worker.stop or Stop(cause))
            elif abs(self.store.clock() - (worker.stop_sent_at or 0)) >= KILL_AFTER_SECONDS:
                with self.store.transaction():
                    self.store.workers.put(worker := replace(worker, killed=True))
                self.groups.end(worker.pid, worker.fingerprint, self._environment_mark(worker), force=True)
            if self.groups.any_lives(worker.pid, worker.fingerprint, self._environment_mark(worker)):
                return True
        self._reap(worker)
        return False

    def stop(self, worker: Worker, stop: Stop) -> Worker:
        """Send SIGTERM to the worker. If the worker belongs to a runner elsewhere, ask that runner to stop it."""
        if worker.runner != self.runner:
            with self.store.transaction():
                self.store.workers.ask_to_stop(worker.run_id, stop)
            return worker
        worker = replace(worker, stop=stop, stop_sent_at=self.store.clock())
        with self.store.transaction():
            self.store.workers.put(worker)
        self.groups.end(worker.pid, worker.fingerprint, self._environment_mark(worker), force=False)
        return worker

    def _environment_mark(self, worker: Worker) -> str | None:
        """The value of TRIAGO_BRIEF that identifies the worker's processes outside its process group.

        None if the worker reported and exited by itself. It may have meant such a process, a server say, to keep
        running.
        """
        if worker.stop in _EXITED_BY_ITSELF and not self._current_task(worker):
            return None
        return str(self.board.brief_file(worker.task_id, worker.run_id))

    def _reason_to_stop(self, worker: Worker) -> StopCause | None:
        """Why the worker's processes must be stopped, if they must. Otherwise its claim is renewed when due."""
        store, now = self.store, self.store.now()
        if not self.groups.leader_lives(worker.pid, worker.fingerprint):
            return StopCause.LEFTOVERS
        # Read the phase before the run. The run's start time is reset as the phase changes, so the other order could
        # count the checkout against the time limit.
        facts = runs.facts_of(self.board, store, worker.task_id, worker.run_id)
        task, run = self._current_task(worker), store.runs.find(worker.run_id)
        if task is None or run is None:
            has_reported = run and run.ended_at and run.consequences.is_reported
            has_time = run and has_reported and self._awake_since(run.ended_at or 0) < EXIT_AFTER_REPORT_SECONDS
            return None if has_time else StopCause.REAPED
        # Waiting for a check's turn counts against no limit.
        elapsed = self._awake_since(run.started_at) - facts.waited_seconds
        limit = task.max_runtime_seconds or self.max_runtime_seconds
        if limit and elapsed > limit and facts.phase != RunPhase.PREPARE:
            return StopCause.TIMED_OUT
        silence = _SILENCE_SECONDS + facts.waited_seconds
        is_silent = task.last_heartbeat_at is None or self._awake_since(task.last_heartbeat_at) > silence
        if self.stale_seconds and elapsed > self.stale_seconds and is_silent:
            return StopCause.STALE
        if reason := self._reason_in_output(worker, task):
            return reason
        # Renew the claim early, so that no other program sees a living worker's claim as expired.
        if (task.claim_expires or 0) < now + _RENEW_SECONDS:
            with store.transaction():
                if task := self._current_task(worker):
                    runs.extend(store, task)
                    store.events.add(task.id, "claim_extended", {"pid": worker.pid}, worker.run_id)
        return None

    def _reason_in_output(self, worker: Worker, task: Task) -> StopCause | None:
        """Records what a living worker has used, now and then, and says whether that or its errors must end it."""
        store, now = self.store, self.store.now()
        if (reading := metering.reading_of(self.board, worker)) is None:
            return None
        if reading.is_retrying and reading.trouble and reading.trouble.is_the_accounts:
            waited = metering.seconds_retrying(self.board, worker, now)
            if max((reading.resets_at or 0) - now, waited) > _LONGEST_RETRY_SECONDS:
                return StopCause.RATE_LIMITED
        last = store.usage.find(worker.run_id)
        if not reading.usage or worker.lane not in PROGRAMS or (last and now - last.created_at < _METER_SECONDS):
            return None
        usage = metering.usage_from(reading, worker, now)
        if last and replace(last, created_at=now, root_id=None) == usage:
            return None
        with store.transaction():
            bounds.record(store, usage)
        if usage.is_subscription or not usage.usd or self.daily_agent_usd is None:
            return None
        left_today = self.daily_agent_usd - billed_to_agents(self.board.home, now)
        return None if metering.allowance(store, task, left_today) else StopCause.OVER_BUDGET

    def _current_task(self, worker: Worker) -> Task | None:
        """The worker's task, if the worker's run is still the task's current run."""
        task = self.store.tasks.find(worker.task_id)
        return task if task and task.status == Status.RUNNING and task.current_run_id == worker.run_id else None

    def _reap(self, worker: Worker) -> None:
        """Clean up after a dead worker: remove its record and its run folder, and end its run if that is still open."""
        store = self.store
        self.before_reaping(worker)
        status, reading = self._read_exit(worker)
        # The model lane's calls are in the ledger already.
        usage = metering.usage_from(reading, worker, store.now()) if reading and worker.lane in PROGRAMS else None
        ending = Ending(
            self.board, store, worker, status, reading, self.sleeps, self.stale_seconds, self.max_runtime_seconds
        )
        pause = ending.pause_profile(is_dry_run=self.groups.is_dry_run) if self._current_task(worker) else None
        folder, is_real = self.board.run_folder(worker.task_id, worker.run_id), not self.groups.is_dry_run
        was_checking = runs.facts_of(self.board, store, worker.task_id, worker.run_id).check_is_writing
        if is_real and was_checking and (checked := store.tasks.find(worker.task_id)):
            from orchestrator.runs.checking import set_check_output_aside

            # The process that would have done this was stopped with the check.
            set_check_output_aside(self.board, store, checked)
        if status is None:
            self._fetch_branch(worker.task_id)
        with store.transaction():
            # The worker may have completed its task since the last look. Without its record, nothing would catch that.
            reopen_if_premature(store, worker)
            store.workers.remove(worker.run_id)
            if usage:
                bounds.record(store, usage)
            if task := self._current_task(worker):
                self._note(task, ending.record(task, pause, self.failure_limit))
                if pause:
                    self.report.notice(str(pause.problem))
            elif worker.stop not in _EXITED_BY_ITSELF and store.tasks.find(worker.task_id):
                store.events.add(worker.task_id, "terminal_worker_reaped", {"pid": worker.pid}, worker.run_id)
        if is_real:
            remove_temporary(folder)

    def abandon_run(self, worker: Worker, why: str, *, is_failure: bool) -> None:
        """End a run on a runner without having seen its processes end.

        If they still live, the runner kills them once it sees that the worker's record is gone.
        """
        with self.store.transaction():
            if self.store.workers.find(worker.run_id) != worker:
                return
            self.store.workers.remove(worker.run_id)
            if (task := self._current_task(worker)) is None:
                return
            if worker.stop and worker.stop.is_by_hand:
                runs.end_run_by_hand(self.store, task, worker.stop)
            elif is_failure:
                payload = {"pid": worker.pid, "claimer": task.claim_lock, "station": worker.runner}
                self._crash(task, payload, why)
            else:
                runs.end_run(self.store, task, runs.reclaimed(task, why))
                self.report.reclaimed += 1

    def _read_exit(self, worker: Worker) -> tuple[int | None, Reading | None]:
        """A dead worker's exit status, and what its output said."""
        try:
            status = int((self.board.run_folder(worker.task_id, worker.run_id) / "status").read_text())
        except (OSError, ValueError):
            status = None
            # A worker that was killed could not wait for its last output to be read.
            with suppress(OSError), self.board.log(worker.task_id).open("rb") as log:
                log_file.wait_for_writer(log.fileno())
        reading, program = metering.reading_of(self.board, worker), in_lane(worker.lane)
        if reading and program and status:
            reading = replace(reading, trouble=reading.trouble or program.troubles_by_status.get(status))
        return status, reading

    def _note(self, task: Task, outcome: RunOutcome) -> None:
        if outcome in (RunOutcome.CRASHED, RunOutcome.TIMED_OUT, RunOutcome.STALE):
            getattr(self.report, outcome).append(task.id)
        if self.store.tasks.get(task.id).status == Status.BLOCKED:
            self.report.auto_blocked.append(task.id)

    def _crash(self, task: Task, payload: dict[str, Any], why: str) -> None:
        runs.end_run(self.store, task, runs.RunEnd(RunOutcome.CRASHED, why, payload), self.failure_limit)
        self._note(task, RunOutcome.CRASHED)
