"""Starting a run by hand, keeping it alive, and ending it unfinished: block, reclaim and archive."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from orchestrator import limits
from orchestrator.board import editing, lifecycle, runs
from orchestrator.board.actor import Actor
from orchestrator.board.board import Board
from orchestrator.domain import Status, Task
from orchestrator.errors import Conflict
from orchestrator.operations.permissions import changing, opened, require_current_run, require_own_task, require_person
from orchestrator.operations.stopping import stop_then, stopping_ended_runs
from orchestrator.operations.tasks import Changed, check_assignee

if TYPE_CHECKING:
    from orchestrator.workspaces.preparing import Prepared


@dataclass(frozen=True)
class Claimed:
    task: Task
    # None unless it is a worktree task.
    worktree: "Prepared | None"


def claim(board: Board, actor: Actor, task_id: str, seconds: int = runs.CLAIM_SECONDS) -> Claimed:
    from orchestrator.workspaces.preparing import make_folder_for_claim

    require_person(actor, "claim a task")
    with opened(board, actor, task_id) as (store, _):
        task = runs.claim(store, task_id, seconds)
        return Claimed(task, make_folder_for_claim(board, store, task))


def heartbeat(board: Board, actor: Actor, task_id: str, note: str | None = None) -> None:
    with changing(board, actor, task_id) as (store, task):
        require_own_task(actor, task, "send a heartbeat for")
        runs.heartbeat(store, task.id, note)


def block(board: Board, actor: Actor, task_id: str, reason: str | None) -> None:
    with opened(board, actor, task_id) as (store, task):
        require_own_task(actor, task, "block")
        with stopping_ended_runs(board, store, actor, [task], "blocked"), store.transaction():
            require_current_run(store, actor)
            lifecycle.block(store, task.id, reason if reason and reason.strip() else "no reason was given")


def reclaim(board: Board, actor: Actor, task_id: str, reason: str = "", *, reassign_to: str | None = None) -> Changed:
    """Stops a task's worker and puts the task back in the queue, for another profile if one is given."""
    require_person(actor, "reclaim a task")
    limits.check_text("reason", reason)
    with opened(board, actor, task_id) as (store, task):
        warnings = check_assignee(board, actor, reassign_to)
        if task.status != Status.RUNNING and reassign_to is None:
            raise Conflict(
                f"Cannot reclaim {task.id}: its status is {task.status}, so it has no run to stop. "
                f"To see why: triago show {task.id}"
            )

        def reassign() -> None:
            if reassign_to is not None:
                editing.assign(store, task.id, reassign_to)

        stop_then(board, store, task.id, reason, reassign)
        return Changed(store.tasks.get(task.id), warnings)


def archive(board: Board, actor: Actor, task_id: str) -> lifecycle.Archival:
    """Archives a task with its unfinished subtasks."""
    require_person(actor, "archive a task")
    with (
        opened(board, actor, task_id) as (store, task),
        stopping_ended_runs(board, store, actor, [task, *store.parts.descendants(task.id)], "archived"),
    ):
        return lifecycle.archive(store, task.id)
