"""Claiming a task for one run, keeping the claim, and giving it back."""

import os
from typing import Any

from orchestrator import limits
from orchestrator.board.actor import PERSON, Actor
from orchestrator.board.readiness import settle
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.transitions import Move

CLAIM_SECONDS = 900
UNCLAIMED = dict.fromkeys(["claim_lock", "claim_expires", "worker_pid", "last_heartbeat_at", "current_run_id"])


def this_host() -> str:
    return os.uname().nodename


def claim(store: Store, task_id: str, ttl: int = CLAIM_SECONDS) -> Task:
    limits.check_number("claim's length in seconds", ttl, 1)
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.status == Status.READY and store.links.is_waiting(task.id):
            raise Conflict(f"Cannot claim {task.id}: it waits for an unfinished task.")
        lock, expires = f"{this_host()}:{os.getpid()}", store.now() + ttl
        task = store.tasks.move(
            task, Move.CLAIM, claim_lock=lock, claim_expires=expires, started_at=task.started_at or store.now()
        )
        run_id = store.runs.open(task, lock, expires)
        store.events.add(task.id, "claimed", {"lock": lock, "expires": expires, "run_id": run_id}, run_id)
        return store.tasks.update(task, current_run_id=run_id, worker_pid=None, last_heartbeat_at=None)


def heartbeat(store: Store, task_id: str, note: str | None = None, actor: Actor = PERSON) -> None:
    limits.check_text("note", note)
    with store.transaction():
        task = store.tasks.get(task_id)
        actor.check_may_change(task)
        if task.status != Status.RUNNING:
            raise Conflict(f"{task.id} is not running: its status is {task.status}.")
        extend(store, task, last_heartbeat_at=store.now())
        store.events.add(task.id, "heartbeat", {"note": note} if note else None, task.current_run_id)


def extend(store: Store, task: Task, **also: int) -> None:
    changes = also | {"claim_expires": max(task.claim_expires or 0, store.now() + CLAIM_SECONDS)}
    store.tasks.update(task, **changes)
    store.runs.update(task.current_run_id, **changes)


def requeue(
    store: Store, task: Task, outcome: str, kind: str, payload: dict[str, Any], error: str, **changes: Any
) -> Task:
    """End a run that did not report, inside the caller's transaction. Its worker must be dead."""
    store.runs.close(task.current_run_id, outcome, error=error)
    store.events.add(task.id, kind, payload, task.current_run_id)
    return settle(store, store.tasks.move(task, Move.REQUEUE, **UNCLAIMED, **changes))


def close_run(store: Store, task: Task, outcome: str, **report: Any) -> int | None:
    """End the task's run with a report. A task that was never claimed gets a run of no length to carry it."""
    run_id = task.current_run_id or (store.runs.open(task) if any(report.values()) else None)
    if run_id:
        store.runs.close(run_id, outcome, **report)
    return run_id
