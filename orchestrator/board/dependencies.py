"""Links between tasks, and the rule that a task is ready once all that it waits for is finished."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from orchestrator.domain.problem import Conflict
from orchestrator.domain.task import Move, Status, Task
from orchestrator.store.store import Store

_BACK_TO_TODO = ("status", {"status": Status.TODO})


def link(store: Store, prerequisite_id: str, waiter_id: str) -> Task:
    """Make one task wait for another.

    If the waiter is a root, its open subtasks wait too, except where that would make a cycle.
    """
    with store.transaction():
        prerequisite, waiter = store.tasks.get(prerequisite_id), store.tasks.get(waiter_id)
        if store.links.add(prerequisite.id, waiter.id):
            store.events.add(waiter.id, "linked", {"parent": prerequisite.id, "child": waiter.id})
            repositories = {store.workspaces.of(task.id).repository for task in (prerequisite, waiter)}
            if waiter.status == Status.DONE and len(repositories) == 1 and None not in repositories:
                note_behind(store, waiter, prerequisite)
            for subtask in _subtasks_that_share_wait(store, waiter, prerequisite.id):
                with suppress(Conflict):
                    link(store, prerequisite.id, subtask.id)
        return settle(store, waiter)


def unlink(store: Store, prerequisite_id: str, waiter_id: str, **origin: str) -> Task:
    """`origin` is added to the event."""
    with store.transaction():
        waiter = store.tasks.get(waiter_id)
        if not store.links.remove(prerequisite_id, waiter.id):
            raise Conflict(waiter, f" does not wait for {prerequisite_id}.")
        store.events.add(waiter.id, "unlinked", {"parent": prerequisite_id, "child": waiter.id} | origin)
        for subtask in _subtasks_that_share_wait(store, waiter, prerequisite_id):
            with suppress(Conflict):
                unlink(store, prerequisite_id, subtask.id)
        return settle(store, waiter)


def settle(store: Store, task: Task) -> Task:
    """Promote or demote one task to match its prerequisites, inside the caller's transaction."""
    if task.status not in (Status.TODO, Status.READY):
        return task
    waits = store.links.is_waiting(task.id) or lacks_assignee(store, task)
    if task.status == Status.TODO and not waits:
        store.events.add(task.id, "promoted")
        return store.tasks.move(task, Move.PROMOTE)
    if task.status == Status.READY and waits:
        waits_for = [other.id for other in open_prerequisites(store, task.id)]
        store.events.add(task.id, *(("dependency_wait", {"parents": waits_for}) if waits_for else _BACK_TO_TODO))
        return store.tasks.move(task, Move.DEMOTE)
    return task


def release_dependants(store: Store, task_id: str) -> list[Task]:
    """Promote the tasks that waited only for this one, and return them."""
    waiting = [task for task in store.links.dependants(task_id) if task.status == Status.TODO]
    settled = [settle(store, task) for task in waiting]
    return [task for task in settled if task.status == Status.READY]


def open_prerequisites(store: Store, task_id: str) -> list[Task]:
    return [task for task in store.links.prerequisites(task_id) if not task.finished]


def prerequisites_first(store: Store, ids: Iterable[str]) -> list[str]:
    """These ids, each after those among them that it waits for."""
    given = dict.fromkeys(ids)
    needs = {one: [other.id for other in store.links.prerequisites(one) if other.id in given] for one in given}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError:
        # Another program wrote the cycle.
        return list(given)


def earlier_first(store: Store, ids: Iterable[str]) -> list[str]:
    """These ids in their own order, except that each comes after those that it waits for, at any distance."""
    given, seen, order = dict.fromkeys(ids), set[str](), []
    stack = [(one, False) for one in reversed(given)]
    while stack:
        task_id, has_waited = stack.pop()
        if has_waited and task_id in given:
            order.append(task_id)
        elif task_id not in seen:
            seen.add(task_id)
            stack += [(task_id, True), *((one.id, False) for one in reversed(store.links.prerequisites(task_id)))]
    return order


def lacks_assignee(store: Store, task: Task) -> bool:
    """Whether a planned card must stay in `todo` for want of an assignee. Other tasks need none, as in Hermes."""
    return not task.assignee and store.plans.live(task.id) is not None


def finished_chain(neighbours: Callable[[str], list[Task]], task: Task) -> list[Task]:
    """The finished tasks that can be reached from `task` through finished tasks alone.

    `neighbours` gives the direction: pass `store.links.dependants` or `store.links.prerequisites`.
    """
    return reachable(lambda task_id: [other for other in neighbours(task_id) if other.finished], task)


def reachable(neighbours: Callable[[str], list[Task]], task: Task) -> list[Task]:
    """The tasks that can be reached from `task`, nearest first."""
    chain, seen = [task], {task.id}
    for one in chain:
        chain += (found := [other for other in neighbours(one.id) if other.id not in seen])
        seen.update(other.id for other in found)
    return chain[1:]


def note_behind(store: Store, done: Task, prerequisite: Task) -> None:
    """Record that a finished task's branch lacks a prerequisite's work.

    The task is not reopened, because running it again costs money. A person decides that.
    """
    store.progress.record(done.id, lacks_work_of=prerequisite.id)
    store.events.add(done.id, "branch_behind", {"parent": prerequisite.id})


def _subtasks_that_share_wait(store: Store, root: Task, prerequisite_id: str) -> list[Task]:
    """The subtasks that follow their root when it is linked to, or unlinked from, a task outside its plan."""
    subtasks = store.parts.open_subtasks(root.id) if root.status != Status.RUNNING else []
    is_inside = subtasks and any(above.id == root.id for above in store.parts.ancestors(prerequisite_id))
    return [] if is_inside else subtasks
