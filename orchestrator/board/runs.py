"""A task's runs: claiming one, keeping it alive, and ending it.

A task whose runs keep failing is blocked. A respawn guard delays a task that would otherwise start again too soon.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from typing import Any

from orchestrator import limits
from orchestrator.board.board import Board
from orchestrator.board.dependencies import settle
from orchestrator.board.outsiders import reads_outsiders
from orchestrator.domain.problem import Conflict, Problem, Remedy
from orchestrator.domain.records import frozen
from orchestrator.domain.run import OUTCOMES, RUN_MOVES, Run, RunFacts, RunOutcome, RunPhase, Stop, StopCause
from orchestrator.domain.task import TRANSITIONS, Move, Role, Status, Task, next_steps
from orchestrator.domain.wait import Wait, WaitKind
from orchestrator.store.store import Store

CLAIM_SECONDS = 900
UNCLAIMED = dict.fromkeys(["claim_lock", "claim_expires", "worker_pid", "last_heartbeat_at", "current_run_id"])
_SUCCEEDED = {"consecutive_failures": 0, "last_failure_error": None, "block_kind": None, "block_recurrences": 0}
_RATE_WINDOW_SECONDS = 300
_REVIEW_SECONDS = 3600
_PULL_REQUEST_SECONDS = 24 * 3600
_PULL_REQUEST = r"https://github\.com/[\w.-]+/[\w.-]+/pull/\d+"
_PROVIDER_LIMIT = (
    r"(?i)(?<!line )(?<![:\w.])(429|401)\b"
    r"|\b(quota|rate.limit(ed)?|unauthori[sz]ed|insufficient.(quota|credits?))\b"
)
_REASON_CHARACTERS = 1000


@frozen
class RunEnd:
    """How one run ends. What follows from that is in OUTCOMES."""

    outcome: RunOutcome
    error: str = ""
    # The event's payload, if that is not the error.
    payload: dict[str, Any] | None = None
    # The summary and metadata to keep on the run.
    report: dict[str, Any] = field(default_factory=dict)
    # Longer output, such as a check's, for the next attempt to read.
    output: str = ""
    # Set when another try cannot help, so that the task is blocked at once. The `gave_up` event has this key.
    final: str = ""
    # Set when the worker could not have avoided a failure, which then does not count.
    is_excused: bool = False
    event: str | None = None


COMMENTED = RunEnd(RunOutcome.NEW_COMMENTS, "its report was not accepted, because a comment was added while it worked")


def this_host() -> str:
    return os.uname().nodename


def claim(store: Store, task_id: str, ttl: int = CLAIM_SECONDS) -> Task:
    limits.check_number("claim's length in seconds", ttl, 1)
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.status == Status.READY and store.links.is_waiting(task.id):
            raise Conflict("Cannot claim ", task, ": it waits for an unfinished task.")
        lock, expires = f"{this_host()}:{os.getpid()}", store.now() + ttl
        task = store.tasks.move(
            task, Move.CLAIM, claim_lock=lock, claim_expires=expires, started_at=task.started_at or store.now()
        )
        run_id = store.runs.open(task, lock, expires)
        store.runs.record(task.id, run_id, reads_outsiders=reads_outsiders(store, replace(task, current_run_id=None)))
        store.events.add(task.id, "claimed", {"lock": lock, "expires": expires, "run_id": run_id}, run_id)
        return store.tasks.update(task, current_run_id=run_id, worker_pid=None, last_heartbeat_at=None)


def heartbeat(store: Store, task_id: str, note: str | None = None) -> None:
    limits.check_text("note", note)
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.status != Status.RUNNING:
            raise Conflict(task, f" is not running: its status is {task.status}.", *next_steps(task, Move.CLAIM))
        extend(store, task, last_heartbeat_at=store.now())
        store.events.add(task.id, "heartbeat", {"note": note} if note else None, task.current_run_id)


def extend(store: Store, task: Task, **also: int) -> None:
    """Renew a running task's claim, and set the columns in `also` on both the task and its run."""
    changes = also | {"claim_expires": max(task.claim_expires or 0, store.now() + CLAIM_SECONDS)}
    store.tasks.update(task, **changes)
    store.runs.update(task.current_run_id, **changes)


def enter(store: Store, task: Task, phase: RunPhase) -> None:
    """Move the task's run on. Another process may have moved it first, so a move that is not legal is left out."""
    with store.transaction():
        now = store.runs.facts(task.current_run_id).phase
        if now and phase in RUN_MOVES[RunPhase(now)]:
            store.runs.record(task.id, task.current_run_id, phase=phase)


@contextmanager
def reporting(store: Store, task: Task) -> Iterator[None]:
    """Unless the report ends the run, the run goes back to its worker."""
    try:
        yield
    finally:
        if store.runs.facts(task.current_run_id).phase in (RunPhase.COLLECT, RunPhase.CHECK):
            enter(store, task, RunPhase.EXECUTE)


def return_report(store: Store, task: Task, otherwise: RunEnd) -> None:
    """The run goes on, and ends as `otherwise` if its worker exits with no further report. Call in a transaction."""
    because = f"{otherwise.error}\n{otherwise.output}"
    store.runs.record(task.id, task.current_run_id, returned_as=otherwise.outcome, returned_because=because)
    if otherwise.report:
        store.runs.update(task.current_run_id, **otherwise.report)
    store.events.add(task.id, "report_returned", {"error": otherwise.error}, task.current_run_id)


def facts_of(board: Board, store: Store, task_id: str, run_id: int | None) -> RunFacts:
    """A run that began before board format 9 keeps two of its facts as files in its folder."""
    if (facts := store.runs.facts(run_id)).phase:
        return facts
    folder = board.run_folder(task_id, run_id or 0)
    phase = RunPhase.PREPARE if (folder / "preparing").exists() else None
    return replace(facts, phase=phase, check_is_writing=facts.check_is_writing or (folder / "checking").exists())


def end_run(store: Store, task: Task, end: RunEnd, failure_limit: int = 1, **changes: Any) -> Task:
    """End the task's run, and move the task as OUTCOMES says, with these other changes. Call inside a transaction.

    If the task has no run, an instant one is made to hold the report. This frees the claim and stops no process: the
    caller must see to it that the worker does not go on.
    """
    then = OUTCOMES[end.outcome]
    report = end.report | ({"error": f"{end.error}\n\n{end.output}".strip()} if end.error else {})
    has_something_to_hold = any(report.values()) or end.outcome == RunOutcome.UNCHECKED
    is_running = task.status == Status.RUNNING
    run_id = task.current_run_id or (store.runs.open(task) if has_something_to_hold else None)
    if run_id:
        store.runs.close(run_id, end.outcome, **report)
    if store.investigations.run_by(task.id):
        # An investigation has one run, however that ends. Its card is no work to do, to count or to report as done.
        store.events.add(task.id, "archived", {"run": end.outcome}, run_id)
        return store.tasks.move(task, Move.ARCHIVE, **UNCLAIMED)
    store.events.add(task.id, end.event or then.event or end.outcome, end.payload or {"error": end.error}, run_id)
    changes |= UNCLAIMED | (_SUCCEEDED if then.is_success else {})
    if counts := then.is_failure and is_running and not end.is_excused:
        changes |= {"consecutive_failures": task.consecutive_failures + 1, "last_failure_error": end.error}
    if not (then.move and task.status in TRANSITIONS[then.move][0]):
        return store.tasks.update(task, **changes)
    task = settle(store, store.tasks.move(task, then.move, **changes))
    limit, source = (task.max_retries, "task") if task.max_retries else (failure_limit, "dispatcher")
    if not (counts and (end.final or task.consecutive_failures >= limit)):
        return task
    # Hermes unblocks a blocked task that has no `blocked` event.
    store.events.add(task.id, "blocked", {"reason": end.error}, run_id)
    facts = {"failures": task.consecutive_failures, "effective_limit": limit, "limit_source": source}
    store.events.add(
        task.id, "gave_up", facts | {"error": end.error} | ({end.final: True} if end.final else {}), run_id
    )
    if root := store.parts.root(task.id):
        store.events.add(root.id, "subtask_gave_up", {"subtask": task.id, "error": end.error})
    return store.tasks.move(task, Move.BLOCK)


def reclaimed(task: Task, why: str, **facts: Any) -> RunEnd:
    return RunEnd(RunOutcome.RECLAIMED, why, {"stale_lock": task.claim_lock} | facts)


def end_run_by_hand(store: Store, task: Task, stop: Stop) -> RunOutcome:
    """Queue a task again because a person ended its run. That is no failure, and a reclaim resets the failure count."""
    words = stop.words
    if stop.cause == StopCause.STOPPED:
        # The run's error goes into the next worker's brief. The event has the whole reason.
        error = words if len(words) <= _REASON_CHARACTERS else f"{words[:_REASON_CHARACTERS]}…"
        end_run(store, task, RunEnd(RunOutcome.STOPPED, error or "stopped by a person", {"reason": words or None}))
        return RunOutcome.STOPPED
    end = reclaimed(task, words or "reclaimed by hand", manual=True, reason=words or None)
    end_run(store, task, end, consecutive_failures=0, last_failure_error=None)
    return RunOutcome.RECLAIMED


def not_started(task: Task, error: str, final: str = "") -> RunEnd:
    payload = {"error": error, "failures": task.consecutive_failures + 1}
    return RunEnd(RunOutcome.SPAWN_FAILED, error, payload, final=final)


def runs_since_block(store: Store, task_id: str) -> list[Run]:
    """The runs since the task was last unblocked, its work sent back, or its rounds renewed."""
    if not (runs := store.runs.of(task_id)):
        return []
    before = store.events.last_run_before_unblock(task_id)
    return [run for run in runs[store.progress.of(task_id).renewed_after :] if run.id > before]


def rounds_since_block(store: Store, task_id: str, *outcomes: RunOutcome) -> int:
    return sum(run.outcome in outcomes for run in runs_since_block(store, task_id))


def record_retry(store: Store, task_id: str, by: str) -> None:
    store.progress.record(task_id, retried_at=store.now(), retried_after=len(store.runs.of(task_id)))
    store.events.add(task_id, "retried", {"by": by})


def record_collection(store: Store, task_id: str, run_id: int | None, commit: str | None) -> None:
    """Record that the work is on the task's branch. New work has yet to be checked."""
    with store.transaction():
        if (facts := store.runs.facts(run_id)).is_collected and facts.commit_id == commit:
            return
        cleared = {"refusal": None, "was_warned": False, "is_checked": False}
        store.runs.record(task_id, run_id, is_collected=True, commit_id=commit, **cleared)
        store.progress.mark_whole(task_id)
        payload = {"branch": store.workspaces.of(task_id).branch, "commit": commit}
        store.events.add(task_id, "work_collected", payload, run_id)


def record_refusal(store: Store, task: Task, run_id: int | None, error: str, *, is_known_cause: bool) -> bool:
    """Record that a worker's work could not be put on its branch. Call inside a transaction.

    A refusal counts against the worker only if the worker could have known the cause. A merge conflict that has just
    appeared does not count. The second refusal that counts ends the run and blocks the task, and True is returned.
    """
    facts = (store.runs.facts(run.id) for run in reversed(runs_since_block(store, task.id)))
    was_refused = next((one.was_warned for one in facts if one.was_warned or one.commit_id), False)
    warned = {"was_warned": True} if is_known_cause else {}
    store.runs.record(task.id, run_id, is_collected=False, refusal=error, refusal_counts=is_known_cause, **warned)
    store.events.add(task.id, "work_refused", {"error": error, "counts": is_known_cause}, run_id)
    if is_second := is_known_cause and was_refused:
        give_up(store, task, error)
    return is_second


def give_up(store: Store, task: Task, error: str) -> None:
    """End a run whose work cannot be collected, and block the task for a person. Call inside a transaction."""
    end_run(store, task, RunEnd(RunOutcome.UNCOLLECTED, error, final="uncollected"))


def respawn_guard(store: Store, task: Task) -> Wait | None:
    """Why a ready task should not start again yet. The problem's code is the guard's name."""
    runs, now = [run for run in store.runs.of(task.id) if run.ended_at], store.now()
    # A person who sends a task back to the queue overrides every guard that what came before would raise.
    since = max(store.events.requeued_at(task.id), store.progress.of(task.id).retried_at)

    def guard(code: str, sentence: str, until: int | None) -> Wait:
        remedy = Remedy("retry", (task.id,), purpose="To run it now")
        return Wait(WaitKind.GUARDED, Problem(code, sentence, (remedy,)), until=until)

    # This is for an error that Hermes recorded. When a run of Triago's meets a limit, its profile is paused instead.
    if re.search(_PROVIDER_LIMIT, task.last_failure_error or ""):
        at = runs[-1].ended_at if runs else None
        is_fresh = at > max(since, now - _RATE_WINDOW_SECONDS) if at else not since
        if is_fresh and not (runs and store.runs.facts(runs[-1].id).phase == RunPhase.SETTLE):
            sentence = "its last run met a quota or auth error, so it waits 5 minutes"
            return guard("blocker_auth", sentence, at and at + _RATE_WINDOW_SECONDS)
    # A root is meant to be run again.
    if store.parts.subtasks(task.id):
        return None
    at = max((run.ended_at or 0 for run in runs if run.outcome == RunOutcome.COMPLETED), default=0)
    if at > max(since, now - _REVIEW_SECONDS):
        return guard("recent_success", "it was completed within the hour, so it waits for review", at + _REVIEW_SECONDS)
    for comment in reversed(store.comments.without_notes(task.id)):
        at = comment.created_at
        # A pull request that a person linked before the first run is the task's input, not its result.
        is_result = comment.author == task.assignee or (runs and at >= runs[0].started_at)
        is_result = is_result and comment.role != Role.OUTSIDER
        if is_result and at > max(since, now - _PULL_REQUEST_SECONDS) and re.search(_PULL_REQUEST, comment.body):
            sentence = "a comment links a pull request, so it waits a day for review"
            return guard("active_pr", sentence, at + _PULL_REQUEST_SECONDS)
    return None
