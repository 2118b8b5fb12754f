"""Giving a task to a profile."""

from orchestrator import limits
from orchestrator.board.readiness import settle
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store


def assignee_name(written: str | None) -> str | None:
    """Profile names are lower case, and `none` is nobody."""
    name = (written or "").strip().removeprefix("@").lower()
    if name in ("", "none"):
        return None
    limits.check_name("assignee", name)
    return name


def assign(store: Store, task_id: str, profile: str | None) -> Task:
    assignee = assignee_name(profile)
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.assignee != assignee:
            if task.status == Status.RUNNING:
                raise Conflict(
                    f"Cannot reassign {task.id} while {task.assignee} is running it. Use `triago reassign --reclaim`."
                )
            # Another profile's failures say nothing about this one.
            task = store.tasks.update(task, assignee=assignee, consecutive_failures=0, last_failure_error=None)
            store.events.add(task.id, "assigned", {"assignee": assignee})
        return settle(store, task)
