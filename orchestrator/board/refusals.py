"""A worker's report is refused if its work cannot be put on its branch. It gets one more attempt, and then blocks."""

from itertools import takewhile

from orchestrator.board.claims import requeue
from orchestrator.board.failures import RunFailure, fail
from orchestrator.domain import Event, Task
from orchestrator.store.store import Store

WORK_COLLECTED, WORK_REFUSED = "work_collected", "work_refused"
# The outcome of a run that ended with its work off the branch.
UNCOLLECTED = "uncollected"


def is_collected(store: Store, task_id: str, run_id: int) -> bool:
    last = store.events.latest(task_id, WORK_COLLECTED, WORK_REFUSED)
    return last is not None and (last.kind, last.run_id) == (WORK_COLLECTED, run_id)


def refuse(store: Store, task: Task, error: str, *, is_forewarned: bool) -> bool:
    """Inside the caller's transaction. True if that ended the run and blocked the task.

    A refusal counts against the worker only if it could have known, which it could not of a conflict that is new.
    """
    since = takewhile(lambda event: event.kind not in (WORK_COLLECTED, "unblocked"), reversed(store.events.of(task.id)))
    was_refused = any(event.kind == WORK_REFUSED and event.text("counts") for event in since)
    store.events.add(task.id, WORK_REFUSED, {"error": error, "counts": is_forewarned}, task.current_run_id)
    if is_second := is_forewarned and was_refused:
        give_up(store, task, error)
    return is_second


def give_up(store: Store, task: Task, error: str) -> None:
    """End the run and block the task for a person, inside the caller's transaction."""
    fail(store, task, RunFailure(UNCOLLECTED, UNCOLLECTED, {"error": error}, error, {UNCOLLECTED: True}), 1)


def end_refused_run(store: Store, task: Task, refusal: Event, failure_limit: int) -> bool:
    """The worker has left without mending the cause. True if the task was given up on."""
    error = refusal.text("error")
    if refusal.text("counts"):
        return fail(store, task, RunFailure(UNCOLLECTED, UNCOLLECTED, {"error": error}, error), failure_limit)
    requeue(store, task, UNCOLLECTED, UNCOLLECTED, {"error": error}, error)
    return False
