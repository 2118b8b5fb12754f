"""The dispatcher, and a task's runs."""

import os
from typing import Annotated

from fastapi import APIRouter, Query

from orchestrator.domain.task import PERSON
from orchestrator.limits import MAX_NUMBER
from orchestrator.operations import dispatching, runs, tasks
from orchestrator.views.log import pieces_of
from orchestrator.web.context import OK, Body, Json, TheBoard, in_own_thread
from orchestrator.workspaces.status import worktree_status

router = APIRouter(tags=["Running"])
_LOG_BYTES = 2_000_000


class Reason(Body):
    reason: str | None = None


@router.post("/dispatch")
async def nudge(
    board: TheBoard, dry_run: bool = False, most: Annotated[int | None, Query(alias="max", ge=0, le=MAX_NUMBER)] = None
) -> Json:
    """One tick. It answers when the cards that it auto-decomposes are planned."""
    done = await in_own_thread(
        lambda: dispatching.dispatch(board.home, PERSON, dispatching.Options(board, dry_run, most))
    )
    report = done.json()
    return report | {
        "spawned": [[one["task_id"], one["assignee"], one["workspace"]] for one in report["spawned"]],
        # Hermes's clients expect this key. Triago lists rate-limited tasks under respawn_guarded.
        "rate_limited": [],
    }


@router.post("/tasks/{task_id}/reclaim")
async def reclaim_task(board: TheBoard, task_id: str, why: Reason) -> Json:
    """Stop its worker, and put it back in the queue."""

    def work() -> Json:
        task = runs.reclaim(board, PERSON, task_id, why.reason or "").task
        with board.read() as store:
            return OK | {"task_id": task.id, "worktree": worktree_status(board, store, task)}

    return await in_own_thread(work)


@router.post("/tasks/{task_id}/unblock")
def unblock_task(board: TheBoard, task_id: str, why: Reason) -> Json:
    """The reason becomes a comment, which the next worker reads."""
    return OK | {"status": tasks.unblock(board, PERSON, task_id, why.reason).status}


@router.post("/tasks/{task_id}/retry")
def retry_task(board: TheBoard, task_id: str) -> Json:
    return OK | {"status": tasks.retry(board, PERSON, task_id).status}


@router.get("/tasks/{task_id}/log")
def read_log(
    board: TheBoard,
    task_id: str,
    tail: Annotated[int, Query(ge=1, le=_LOG_BYTES)] = _LOG_BYTES,
    transcript: bool = False,
) -> Json:
    """With `transcript`, an agent's JSON is made readable."""
    log = board.with_task(task_id).open_log(task_id)
    size = log.seek(0, os.SEEK_END) if log else 0
    content = "".join(pieces_of(log, tail, raw=not transcript)) if log else ""
    where = {"task_id": task_id, "path": str(board.log(task_id)), "exists": log is not None}
    return where | {"size_bytes": size, "content": content, "truncated": size > tail}
