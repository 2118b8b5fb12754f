"""Completing and archiving tasks."""

import json
from dataclasses import dataclass
from typing import Any

from orchestrator import limits
from orchestrator.board.readiness import open_prerequisites, release_dependants
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.store.store import Store
from orchestrator.transitions import Move

_UNCLAIMED = {"claim_lock": None, "claim_expires": None, "worker_pid": None, "current_run_id": None}
_EVENT_SUMMARY_CHARACTERS = 400


@dataclass(frozen=True)
class Archival:
    cancelled: list[Task]
    left_waiting: list[Task]


def complete(
    store: Store,
    task_id: str,
    *,
    result: str | None = None,
    summary: str | None = None,
    metadata: dict[str, Any] | None = None,
) -> list[Task]:
    """Mark a task done, and return the tasks that this made ready."""
    limits.check_text("result", result)
    limits.check_text("summary", summary)
    limits.check_text("metadata", json.dumps(metadata, ensure_ascii=False))
    handoff = summary or result
    with store.transaction():
        task = store.tasks.get(task_id)
        if task.status == Status.TODO and (waits_for := open_prerequisites(store, task.id)):
            listed = ", ".join(f"{other.id} ({other.title})" for other in waits_for)
            raise Conflict(f"Cannot complete {task.id}: it waits for {listed}. Complete or unlink that first.")
        store.tasks.move(
            task,
            Move.COMPLETE,
            result=result or summary or task.result,
            completed_at=store.now(),
            consecutive_failures=0,
            last_failure_error=None,
            block_kind=None,
            block_recurrences=0,
            **_UNCLAIMED,
        )
        # A task that was never claimed gets a run of no length, to carry its handoff.
        run_id = task.current_run_id or (store.runs.open(task) if handoff or metadata else None)
        if run_id:
            store.runs.close(run_id, "completed", handoff, metadata)
        first_line = (handoff or "").strip().partition("\n")[0][:_EVENT_SUMMARY_CHARACTERS]
        store.events.add(task.id, "completed", {"result_len": len(result or ""), "summary": first_line or None}, run_id)
        return release_dependants(store, task.id)


def archive(store: Store, task_id: str) -> Archival:
    """Archive a task together with its unfinished subtasks, at any depth."""
    with store.transaction():
        root = store.tasks.get(task_id)
        archived = [root]
        _archive_one(store, root)
        for task in archived:
            for subtask in store.parts.subtasks(task.id):
                if not subtask.closed:
                    _archive_one(store, subtask)
                    archived.append(subtask)
        abandoned = [task for task in archived if not task.finished]
        waiting = {other.id: other for task in abandoned for other in store.links.dependants(task.id)}
        return Archival(archived[1:], [task for task in waiting.values() if not task.closed])


def _archive_one(store: Store, task: Task) -> None:
    # From here on only completed_at tells whether it was finished, and another program may have reopened it.
    completed_at = (task.completed_at or store.now()) if task.status == Status.DONE else None
    store.tasks.move(task, Move.ARCHIVE, completed_at=completed_at, **_UNCLAIMED)
    if task.current_run_id:
        store.runs.close(task.current_run_id, "reclaimed")
    store.events.add(task.id, "archived", run_id=task.current_run_id)
