"""Settles a run that gave Triago no report: whose fault that was, and what it costs the task.

Its worker may have died. Or it may have completed the task through Hermes's code, which knows nothing of checks,
verdicts, judging or commits. The dispatcher catches such a completion while the worker is still on record.
"""

from contextlib import suppress

from orchestrator.agents import COMMAND, PROVIDER_IS_UNUSABLE
from orchestrator.agents.reading import Reading, Trouble
from orchestrator.board import checks, delivery
from orchestrator.board.automation import ProfilePause, pause_profile
from orchestrator.board.board import Board
from orchestrator.board.completion import Report, delegate, has_new_subtasks
from orchestrator.board.dependencies import open_prerequisites
from orchestrator.board.editing import reset_status
from orchestrator.board.runs import COMMENTED, RunEnd, end_run, end_run_by_hand, rounds_since_block
from orchestrator.domain.problem import Conflict
from orchestrator.domain.records import frozen
from orchestrator.domain.run import Run, RunOutcome, RunPhase, Stop, StopCause, Worker
from orchestrator.domain.task import Move, Status, Task
from orchestrator.runs import metering
from orchestrator.runs.awake import Sleeps
from orchestrator.runs.lanes import withheld_keys
from orchestrator.store.store import Store

_REASON_CHARACTERS = 1000


@frozen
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
        if (self.worker.stop and self.worker.stop.is_by_hand) or self.status == PROVIDER_IS_UNUSABLE:
            return None
        keys = ",".join(withheld_keys(self.board.home, profile)) if reading.trouble == Trouble.NO_LOGIN else ""
        until, reason = reading.resets_at or 0, self._last_words
        met = ProfilePause(profile, until, reason, self.worker.task_id, self.board.slug, withheld_keys=keys)
        return pause_profile(self.board.home, met, self.store.now(), is_dry_run=is_dry_run)

    def record(self, task: Task, pause: ProfilePause | None, failure_limit: int) -> RunOutcome:
        """Ends the run, inside the caller's transaction."""
        store, stop = self.store, self.worker.stop
        if stop and stop.is_by_hand:
            return end_run_by_hand(store, task, stop)
        if end := self._met_a_limit(pause):
            store.runs.record(
                task.id, task.current_run_id, limit_is_guessed=bool(pause) and self.worker.lane == COMMAND
            )
            end_run(store, task, end, last_failure_error=end.error)
            return end.outcome
        facts = store.runs.facts(self.worker.run_id)
        if stop == Stop(StopCause.STALE):
            end = self._stale(task)
        elif stop == Stop(StopCause.TIMED_OUT):
            end = self._timed_out(task)
        elif facts.returned_as and self.status != PROVIDER_IS_UNUSABLE:
            error, _, output = str(facts.returned_because).partition("\n")
            end = RunEnd(RunOutcome(facts.returned_as), error, output=output)
        elif facts.refusal:
            end = RunEnd(RunOutcome.UNCOLLECTED, facts.refusal, is_excused=not facts.refusal_counts)
        elif self.status == 0 and has_new_subtasks(store, task):
            delegate(store, task, Report())
            return RunOutcome.DELEGATED
        else:
            end = self._crashed(task)
        end_run(store, task, end, failure_limit)
        return end.outcome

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

    def _met_a_limit(self, pause: ProfilePause | None) -> RunEnd | None:
        """How the run ends if its agent lacked an allowance, money, its gateway or its conversation."""
        reading, error = self.reading or Reading(), self._last_words
        start = metering.start_of(self.board, self.worker)
        if pause:
            return RunEnd(RunOutcome.RATE_LIMITED, error, {"error": error, "until": pause.until})
        stopped_itself = reading.trouble == Trouble.BUDGET and start.get("limit_usd") is not None
        if stopped_itself or self.worker.stop == Stop(StopCause.OVER_BUDGET):
            return RunEnd(RunOutcome.OVER_BUDGET, reading.error or "it was stopped at its limit on spending")
        if reading.trouble == Trouble.INTERRUPTED:
            return RunEnd(RunOutcome.RECLAIMED, f"its agent's gateway was restarted: {error}".removesuffix(": "))
        is_lost = reading.trouble == Trouble.NO_CONVERSATION and start.get("resume")
        return RunEnd(RunOutcome.CONVERSATION_LOST, error) if is_lost else None

    def _stale(self, task: Task) -> RunEnd:
        beat, elapsed = task.last_heartbeat_at, self._elapsed
        silence = {"last_heartbeat_at": beat, "heartbeat_age_seconds": beat and self.store.now() - beat}
        facts = {"elapsed_seconds": elapsed, **silence, "timeout_seconds": self.stale_seconds}
        error = f"it ran for {elapsed} s with no recent heartbeat"
        return RunEnd(RunOutcome.STALE, error, facts | {"pid": self.worker.pid, "terminated": True})

    def _timed_out(self, task: Task) -> RunEnd:
        limit, worker = task.max_runtime_seconds or self.max_runtime_seconds, self.worker
        times = {"elapsed_seconds": self._elapsed, "limit_seconds": limit}
        payload = {"pid": worker.pid, **times, "sigkill": bool(worker.killed)}
        return RunEnd(RunOutcome.TIMED_OUT, f"it ran past its limit of {limit} s", payload)

    def _crashed(self, task: Task) -> RunEnd:
        status, reading, words = self.status, self.reading, self._last_words
        payload = {"pid": self.worker.pid, "claimer": task.claim_lock, "exit_code": status}
        ending = f": {words}" if words else ""
        # Some agents exit with 0 after an error of their own, which another try may not meet.
        if status == 0 and not (reading and reading.error):
            error = f"its worker exited 0 without completing or blocking the task{ending}"
            return RunEnd(RunOutcome.CRASHED, error, payload, final="protocol_violation", event="protocol_violation")
        how = "was killed" if status is None else f"exited with status {status}"
        final = "terminal_provider" if status == PROVIDER_IS_UNUSABLE else ""
        error = f"its worker {how}{', so its model or key cannot be used' if final else ''}{ending}"
        return RunEnd(RunOutcome.CRASHED, error, payload, final=final)


def reopen_if_premature(store: Store, worker: Worker) -> None:
    """Reopen the worker's done task if its judge added work, or if its report bypassed one of Triago's rules."""
    task, run = store.tasks.find(worker.task_id), store.runs.find(worker.run_id)
    if not (task and run and task.status == Status.DONE and run.outcome == RunOutcome.COMPLETED):
        return
    added, missed = _added_by_judge(store, task, run), _missed_comments(store, task, run)
    if not (added or missed or _is_unchecked(store, task, run)):
        return
    with store.transaction():
        if store.tasks.find(task.id) != task:
            return
        if added:
            _judge_again(store, task, run, added)
        elif missed:
            store.runs.update(run.id, outcome=RunOutcome.NEW_COMMENTS, error=COMMENTED.error)
            reset_status(store, task, Move.REOPEN)
            store.events.add(task.id, RunOutcome.NEW_COMMENTS, {"error": COMMENTED.error}, run.id)
        else:
            _check_first(store, task, run)


def _missed_comments(store: Store, task: Task, run: Run) -> bool:
    """A run that Triago has settled itself was shown its comments, or was ended by a person."""
    if store.runs.facts(run.id).phase in (None, RunPhase.SETTLE):
        return False
    return any(comment.created_at <= (run.ended_at or 0) for comment in delivery.unseen(store, task, run.id))


def _added_by_judge(store: Store, root: Task, run: Run) -> list[Task]:
    """The tasks that a root's judge created in this run's Hermes session, and that should become subtasks."""
    if not store.parts.subtasks(root.id):
        return []
    session = (Report.of(run).metadata or {}).get("worker_session_id")
    follow_ups = {task.id for task in store.links.dependants(root.id)}
    made = store.tasks.made_in_session(str(session)) if session else []
    new = [task for task in made if task.id not in (root.id, *follow_ups) and task.status != Status.ARCHIVED]
    return [task for task in new if store.parts.root(task.id) is None]


def _judge_again(store: Store, root: Task, run: Run, added: list[Task]) -> None:
    for task in added:
        with suppress(Conflict):
            store.links.add(task.id, root.id)
        store.parts.add(task.id, root.id)
    store.runs.update(run.id, outcome=RunOutcome.DELEGATED)
    reset_status(store, root, Move.REOPEN)
    for task in open_prerequisites(store, root.id):
        store.events.add(root.id, "linked", {"parent": task.id, "child": root.id}, run.id)


def _is_unchecked(store: Store, task: Task, run: Run) -> bool:
    facts = store.runs.facts(run.id)
    return (
        Report.of(run).verdict not in (None, "pass")
        or bool(checks.checks_of(store, task) and not facts.is_checked)
        or (task.workspace_kind == "worktree" and not facts.is_collected)
    )


def _check_first(store: Store, task: Task, run: Run) -> None:
    """Reopen the task, so that the next tick repeats its report through the commit and the check."""
    store.runs.update(run.id, outcome=RunOutcome.UNCHECKED)
    reset_status(store, task, Move.REOPEN)
    # Hermes reset the failure count when it completed the task. Restore the count, or a failing check or a refused
    # commit could repeat without end.
    failures = rounds_since_block(store, task.id, RunOutcome.CHECK_FAILED, RunOutcome.UNCOLLECTED)
    store.tasks.update(task, consecutive_failures=failures)
    store.events.add(task.id, "check_pending", run_id=run.id)
