"""What becomes of a run whose worker is dead and did not report: whose fault that was, and what it costs the task."""

from dataclasses import dataclass
from typing import Any

from orchestrator.agents.reading import Reading
from orchestrator.agents.trouble import Trouble
from orchestrator.board import runs
from orchestrator.board.board import Board
from orchestrator.board.completion import Report, delegate, has_new_subtasks
from orchestrator.board.profile_pauses import ProfilePause, pause_profile
from orchestrator.board.runs import UNCOLLECTED, WORK_COLLECTED, WORK_REFUSED, RunFailure, end_refused_run, fail
from orchestrator.dispatch import metering
from orchestrator.dispatch.awake import Sleeps
from orchestrator.dispatch.lanes import COMMAND, withheld_keys
from orchestrator.domain.run import Worker
from orchestrator.domain.task import Task
from orchestrator.store.store import Store

# The exit status with which a worker says that its model or key cannot be used.
PROVIDER_IS_UNUSABLE = 78
# The prefix of a stop reason that a person gave.
MANUAL_STOP_PREFIX = "by hand: "
# The prefix of the stop reason of `triago stop`. Such a run counts against no limit, and resets none.
STOP_PREFIX = "stopped: "
_REASON_CHARACTERS = 1000


@dataclass(frozen=True)
class Ending:
    board: Board
    store: Store
    worker: Worker
    # None if it was killed.
    status: int | None
    # None if its output was not read, as when another program started it.
    reading: Reading | None
    sleeps: Sleeps
    stale_seconds: int
    max_runtime_seconds: int

    def pause_profile(self, *, is_dry_run: bool) -> ProfilePause | None:
        """Pauses the profile if its worker lacked an allowance, credit or a login. Call it outside a transaction."""
        reading, profile = self.reading, self.worker.profile.lower()
        if not (reading and reading.trouble and reading.trouble.is_the_accounts):
            return None
        if self._is_by_hand or self.status == PROVIDER_IS_UNUSABLE:
            return None
        reason = self._last_words
        if reading.trouble == Trouble.NO_LOGIN and (keys := ",".join(withheld_keys(self.board.home, profile))):
            reason += f" (to give it the planner's key: triago profile set {profile} --env-passthrough {keys})"
        met = ProfilePause(profile, reading.resets_at or 0, reason, self.worker.task_id, self.board.slug)
        return pause_profile(self.board.home, met, self.store.now(), is_dry_run=is_dry_run)

    def record(self, task: Task, pause: ProfilePause | None, failure_limit: int) -> tuple[str, bool]:
        """Ends the run, inside the caller's transaction. Returns its outcome, and whether the task is now blocked."""
        store, reason = self.store, self.worker.stop_reason or ""
        if self._is_by_hand:
            end_run_by_hand(store, task, reason)
            return "stopped", False
        if outcome := self._requeue_if_blameless(task, pause):
            return outcome, False
        refusal = store.events.latest(task.id, WORK_REFUSED, WORK_COLLECTED)
        if reason == "timed_out":
            failure = self._timed_out(task)
        elif refusal and (refusal.kind, refusal.run_id) == (WORK_REFUSED, self.worker.run_id):
            return UNCOLLECTED, end_refused_run(store, task, refusal, failure_limit)
        elif self.status == 0 and has_new_subtasks(store, task):
            delegate(store, task, Report())
            return "delegated", False
        else:
            failure = self._crashed(task)
        return failure.outcome, fail(store, task, failure, failure_limit)

    @property
    def _is_by_hand(self) -> bool:
        return (self.worker.stop_reason or "").startswith((MANUAL_STOP_PREFIX, STOP_PREFIX))

    @property
    def _last_words(self) -> str:
        """The agent's own error, or else the end of its output, on one line."""
        output = (self.reading.error or self.reading.last_lines or "") if self.reading else ""
        line = " | ".join(filter(None, (" ".join(part.split()) for part in output.splitlines()))).rstrip(".")
        return line if len(line) <= _REASON_CHARACTERS else f"…{line[-_REASON_CHARACTERS:]}"

    @property
    def _elapsed(self) -> int:
        run, now = self.store.runs.find(self.worker.run_id), self.store.now()
        return self.sleeps.awake_between(run.started_at if run else now, int(self.worker.stop_sent_at or now))

    def _requeue_if_blameless(self, task: Task, pause: ProfilePause | None) -> str | None:
        """Queues the task again with no failure counted, if what ended its run was not its fault."""
        worker, reading, error = self.worker, self.reading or Reading(), self._last_words
        facts: dict[str, Any] = {}
        start = metering.start_of(self.board, worker)
        if pause:
            # A command's plain words may be about something else, so max_runs still bounds its runs.
            outcome, facts = "rate_limited", {"until": pause.until, "free_run": worker.lane != COMMAND}
        elif worker.stop_reason == "over_budget" or (
            reading.trouble == Trouble.BUDGET and start.get("limit_usd") is not None
        ):
            outcome, error = "over_budget", reading.error or "it was stopped at its limit on spending"
        elif reading.trouble == Trouble.NO_CONVERSATION and start.get("resume"):
            outcome, facts = "conversation_lost", {"free_run": True}
        elif worker.stop_reason == "stale":
            beat, elapsed = task.last_heartbeat_at, self._elapsed
            silence = {"last_heartbeat_at": beat, "heartbeat_age_seconds": beat and self.store.now() - beat}
            facts = {"elapsed_seconds": elapsed, **silence, "timeout_seconds": self.stale_seconds}
            error = f"it ran for {elapsed} s with no recent heartbeat"
            runs.requeue(self.store, task, "stale", "stale", facts | {"pid": worker.pid, "terminated": True}, error)
            return "stale"
        else:
            return None
        payload = {"error": error, "output_read": True} | facts
        runs.requeue(self.store, task, outcome, outcome, payload, error, last_failure_error=error)
        return outcome

    def _timed_out(self, task: Task) -> RunFailure:
        limit, worker = task.max_runtime_seconds or self.max_runtime_seconds, self.worker
        times = {"elapsed_seconds": self._elapsed, "limit_seconds": limit}
        payload = {"pid": worker.pid, **times, "sigkill": bool(worker.killed)}
        return RunFailure("timed_out", "timed_out", payload, f"it ran past its limit of {limit} s")

    def _crashed(self, task: Task) -> RunFailure:
        status, reading, words = self.status, self.reading, self._last_words
        payload = {"pid": self.worker.pid, "claimer": task.claim_lock, "exit_code": status}
        payload |= {"output_read": True} if words else {}
        ending = f"{f': {words}' if words else ''}. See `triago log {task.id}`"
        # Some agents exit with 0 after an error of their own, which another try may not meet.
        if status == 0 and not (reading and reading.error):
            error = f"its worker exited 0 without completing or blocking the task{ending}"
            return RunFailure("crashed", "protocol_violation", payload, error, {"protocol_violation": True})
        how = "was killed" if status is None else f"exited with status {status}"
        final = {"terminal_provider": True} if status == PROVIDER_IS_UNUSABLE else {}
        error = f"its worker {how}{', so its model or key cannot be used' if final else ''}{ending}"
        return RunFailure("crashed", "crashed", payload, error, final)


def end_run_by_hand(store: Store, task: Task, stop_reason: str) -> None:
    """Queue a task again because a person ended its run. That is no failure, and a reclaim resets the failure count."""
    if stop_reason.startswith(STOP_PREFIX):
        reason = stop_reason.removeprefix(STOP_PREFIX)
        # The run's error goes into the next worker's brief. The event has the whole reason.
        error = reason if len(reason) <= _REASON_CHARACTERS else f"{reason[:_REASON_CHARACTERS]}…"
        runs.requeue(store, task, "stopped", "stopped", {"reason": reason or None}, error or "stopped by a person")
        return
    reason = stop_reason.removeprefix(MANUAL_STOP_PREFIX)
    payload = {"stale_lock": task.claim_lock, "manual": True, "reason": reason or None}
    fresh = {"consecutive_failures": 0, "last_failure_error": None}
    runs.requeue(store, task, "reclaimed", "reclaimed", payload, reason or "reclaimed by hand", **fresh)
