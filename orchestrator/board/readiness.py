"""The rule for whether a task is ready or still to do."""

from orchestrator.domain import Status, Task
from orchestrator.store.store import Store
from orchestrator.transitions import Move


def settle(store: Store, task: Task) -> Task:
    """Promote or demote one task to match its prerequisites, inside the caller's transaction."""
    if task.status not in (Status.TODO, Status.READY):
        return task
    held = store.links.is_waiting(task.id) or lacks_assignee(store, task)
    if task.status == Status.TODO and not held:
        store.events.add(task.id, "promoted")
        return store.tasks.move(task, Move.PROMOTE)
    if task.status == Status.READY and held:
        waits_for = [other.id for other in open_prerequisites(store, task.id)]
        store.events.add(task.id, *(("dependency_wait", {"parents": waits_for}) if waits_for else _BACK_TO_TODO))
        return store.tasks.move(task, Move.DEMOTE)
    return task


_BACK_TO_TODO = ("status", {"status": Status.TODO})


def lacks_assignee(store: Store, task: Task) -> bool:
    """A planned card waits for an assignee. One made by hand is ready without, as in Hermes."""
    return not task.assignee and store.plans.in_state(task.id, "live") is not None


def open_prerequisites(store: Store, task_id: str) -> list[Task]:
    return [task for task in store.links.prerequisites(task_id) if not task.finished]


def release_dependants(store: Store, task_id: str) -> list[Task]:
    """Promote what waited only for this task, and return those."""
    waiting = [task for task in store.links.dependants(task_id) if task.status == Status.TODO]
    settled = [settle(store, task) for task in waiting]
    return [task for task in settled if task.status == Status.READY]
