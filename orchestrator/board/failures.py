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


def fail(store: Store, task: Task, failure: RunFailure, dispatcher_limit: int) -> bool:
    """End a run as failed, inside the caller's transaction. True if the task was given up on."""
    failures, run_id = task.consecutive_failures + 1, task.current_run_id
    limit, source = (task.max_retries, "task") if task.max_retries else (dispatcher_limit, "dispatcher")
    counted = {"consecutive_failures": failures, "last_failure_error": failure.error}
    task = requeue(store, task, failure.outcome, failure.event, failure.payload, failure.error, **counted)
    if failures < limit and not failure.final:
        return False
    store.tasks.move(task, Move.BLOCK)
    # Without a `blocked` event, Hermes would set the task free again.
    store.events.add(task.id, "blocked", {"reason": failure.error}, run_id)
    payload = {"failures": failures, "effective_limit": limit, "limit_source": source, "error": failure.error}
    store.events.add(task.id, "gave_up", payload | failure.final, run_id)
    return True
