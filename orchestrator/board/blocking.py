"""Stopping a task until a person has dealt with something, and starting it again."""

from orchestrator import limits
from orchestrator.board.actor import PERSON, Actor
from orchestrator.board.claims import UNCLAIMED, close_run
from orchestrator.board.comments import comment
from orchestrator.board.readiness import settle
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.transitions import Move


def block(store: Store, task_id: str, reason: str, actor: Actor = PERSON) -> None:
    limits.check_filled("reason", reason)
    with store.transaction():
        task = store.tasks.get(task_id)
        actor.check_may_change(task)
        store.tasks.move(task, Move.BLOCK, **UNCLAIMED)
        store.events.add(task.id, "blocked", {"reason": reason}, close_run(store, task, "blocked", summary=reason))


def unblock(store: Store, task_id: str, reason: str | None = None, actor: Actor = PERSON) -> Task:
    with store.transaction():
        task = store.tasks.get(task_id)
        root = store.parts.root(task.id)
        if actor.task_id and (root is None or root.id != actor.task_id):
            raise Conflict(f"The worker of {actor.task_id} can unblock only its own subtasks.")
        task = store.tasks.move(task, Move.UNBLOCK, consecutive_failures=0, last_failure_error=None)
        if reason:
            comment(store, task.id, actor.name, reason)
        store.events.add(task.id, "unblocked")
        return settle(store, task)


def retry(store: Store, task_id: str, actor: Actor = PERSON) -> Task:
    """Have automation try again now: past a card's back-off, a respawn guard, or a block."""
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.status not in (Status.TRIAGE, Status.READY) or actor.task_id:
            return unblock(store, task_id, actor=actor)
        store.retry_states.clear(task.id)
        store.events.add(task.id, "retried", {"by": actor.name})
        return task
