"""The circuit breaker: a task that keeps failing is blocked instead of run again."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.board.claims import requeue
from orchestrator.domain import Task
from orchestrator.store.store import Store
from orchestrator.transitions import Move


@dataclass(frozen=True)
class RunFailure:
    outcome: str
    event: str
    payload: dict[str, Any]
    error: str
    # Set when another try cannot help. It goes into the gave_up event.
    final: dict[str, Any] = field(default_factory=dict)
    # More than fits in the error, for the next attempt to read.
    output: str = ""


def fail(store: Store, task: Task, failure: RunFailure, dispatcher_limit: int) -> bool:
    """End a run as failed, inside the caller's transaction. True if the task was given up on."""
    failures, run_id = task.consecutive_failures + 1, task.current_run_id
    limit, source = (task.max_retries, "task") if task.max_retries else (dispatcher_limit, "dispatcher")
    counted = {"consecutive_failures": failures, "last_failure_error": failure.error}
    task = requeue(
        store,
        task,
        failure.outcome,
        failure.event,
        failure.payload,
        f"{failure.error}\n\n{failure.output}".strip(),
        **counted,
    )
    if failures < limit and not failure.final:
        return False
    store.tasks.move(task, Move.BLOCK)
    # Without a `blocked` event, Hermes would set the task free again.
    store.events.add(task.id, "blocked", {"reason": failure.error}, run_id)
    payload = {"failures": failures, "effective_limit": limit, "limit_source": source, "error": failure.error}
    store.events.add(task.id, "gave_up", payload | failure.final, run_id)
    if root := store.parts.root(task.id):
        store.events.add(root.id, "subtask_gave_up", {"subtask": task.id, "error": failure.error})
    return True


def rounds_since_block(store: Store, task_id: str, outcome: str) -> int:
    """How many runs have ended that way since a person last unblocked the task."""
    unblocked = store.events.latest(task_id, "unblocked")
    first_run = next(
        (e.run_id for e in store.events.of(task_id) if unblocked and e.id > unblocked.id and e.run_id), None
    )
    runs = [run for run in store.runs.of(task_id) if not unblocked or (first_run and run.id >= first_run)]
    return sum(run.outcome == outcome for run in runs)
