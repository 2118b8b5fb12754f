"""Taking a task out of the queue and putting it back: block, unblock and archive."""

from dataclasses import dataclass

from orchestrator import limits
from orchestrator.board.dependencies import settle
from orchestrator.board.editing import comment
from orchestrator.board.runs import UNCLAIMED, RunEnd, end_run
from orchestrator.domain.run import RunOutcome
from orchestrator.domain.task import Move, Status, Task, destination
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Archival:
    """What archiving a task did to others: the subtasks that it cancelled, and the dependants that it left waiting."""

    cancelled: list[Task]
    left_waiting: list[Task]


def block(store: Store, task_id: str, reason: str) -> None:
    limits.check_filled("reason", reason)
    with store.transaction():
        task = store.tasks.get(task_id)
        destination(task, Move.BLOCK)
        end_run(store, task, RunEnd(RunOutcome.BLOCKED, payload={"reason": reason}, report={"summary": reason}))


def unblock(store: Store, task_id: str, reason: str | None = None, by: str = "user") -> Task:
    with store.transaction():
        task = store.tasks.get(task_id)
        task = store.tasks.move(task, Move.UNBLOCK, consecutive_failures=0, last_failure_error=None)
        if reason:
            comment(store, task.id, by, reason)
        store.events.add(task.id, "unblocked")
        return settle(store, task)


def archive(store: Store, task_id: str) -> Archival:
    """Archive a task together with its unfinished subtasks, at any depth."""
    with store.transaction():
        root = store.tasks.get(task_id)
        archived = [root]
        _archive_one(store, root)
        for task in archived:
            for subtask in store.parts.subtasks(task.id):
                store.cards.update(subtask.id, archived_from=None if subtask.closed else str(subtask.status))
                if not subtask.closed:
                    _archive_one(store, subtask, {"was": subtask.status})
                    archived.append(subtask)
        abandoned = [task for task in archived if not task.finished]
        waiting = {other.id: other for task in abandoned for other in store.links.dependants(task.id)}
        return Archival(archived[1:], [task for task in waiting.values() if not task.closed])


def _archive_one(store: Store, task: Task, payload: dict[str, str] | None = None) -> None:
    # Once a task is archived, only `completed_at` tells whether it was finished. The old value cannot be trusted,
    # because another program may have reopened the task without clearing it.
    completed_at = (task.completed_at or store.now()) if task.status == Status.DONE else None
    store.tasks.move(task, Move.ARCHIVE, completed_at=completed_at, **UNCLAIMED)
    if task.current_run_id:
        store.runs.close(task.current_run_id, RunOutcome.RECLAIMED)
    store.events.add(task.id, "archived", payload, run_id=task.current_run_id)
