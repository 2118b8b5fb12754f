"""Reads the request with which a worker of a newer Hermes puts its task in `review`.

The request ends the worker's run, and may assign the task to a reviewer. Its event names the implementer.
"""

from orchestrator.domain.task import Event, Status, Task
from orchestrator.store.store import Store

# The event, and the outcome of the run.
REVIEW_REQUESTED = "review_requested"


def standing_request(store: Store, task: Task) -> Event | None:
    """The task's last request for a review, unless the task has been reopened or sent back since."""
    last = store.events.latest(task.id, REVIEW_REQUESTED, "changes_requested", "status")
    return last if last and last.kind == REVIEW_REQUESTED else None


def return_to_implementer(store: Store, task: Task) -> Task:
    """Take a task from its reviewer, who would otherwise be the one to do it again. Call inside a transaction.

    An assignment that was made after the request stands.
    """
    if task.status not in (Status.REVIEW, Status.DONE):
        return task
    last = store.events.latest(task.id, REVIEW_REQUESTED, "assigned")
    implementer = last.text("implementer") if last and last.kind == REVIEW_REQUESTED else ""
    if implementer in ("", task.assignee):
        return task
    store.events.add(task.id, "assigned", {"assignee": implementer})
    return store.tasks.update(task, assignee=implementer)
