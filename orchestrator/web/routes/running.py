"""The work on tasks: starting, reading and stopping its runs."""

import os
from typing import Annotated

from fastapi import APIRouter, Query

from orchestrator.board.board import all_boards as every_board
from orchestrator.domain.task import PERSON
from orchestrator.landing.status import worktree_status
from orchestrator.limits import MAX_NUMBER
from orchestrator.operations import dispatching, runs, stopping, takeover, tasks
from orchestrator.views.activity import pieces_of
from orchestrator.views.report import Report, report_on
from orchestrator.web.context import OK, Body, Json, TheBoard, TheHome, in_own_thread

router = APIRouter(tags=["Work"])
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
    """Put a blocked task back in the queue. The reason becomes a comment, which the next worker reads."""
    return OK | {"status": tasks.unblock(board, PERSON, task_id, why.reason).status}


@router.post("/tasks/{task_id}/retry")
def retry_task(board: TheBoard, task_id: str) -> Json:
    """Have automation try a parked, guarded or blocked task again now."""
    return OK | {"status": tasks.retry(board, PERSON, task_id).status}


@router.get("/tasks/{task_id}/log")
def read_log(
    board: TheBoard,
    task_id: str,
    tail: Annotated[int, Query(ge=1, le=_LOG_BYTES)] = _LOG_BYTES,
    transcript: bool = False,
) -> Json:
    """What the task's workers wrote. With `transcript`, an agent's JSON is made readable."""
    log = board.with_task(task_id).open_log(task_id)
    size = log.seek(0, os.SEEK_END) if log else 0
    content = "".join(pieces_of(log, tail, raw=not transcript)) if log else ""
    where = {"task_id": task_id, "path": str(board.log(task_id)), "exists": log is not None}
    return where | {"size_bytes": size, "content": content, "truncated": size > tail}


_NO_REASON = Reason()


@router.post("/tasks/{task_id}/stop")
async def stop_task(board: TheBoard, task_id: str, why: Reason = _NO_REASON) -> Json:
    """End its run and its subtasks' runs, and hold it."""
    stopped = await in_own_thread(lambda: stopping.stop(board, PERSON, task_id, why.reason or ""))
    return OK | {"task_id": task_id, "stopped": [task.id for task in stopped]}


@router.post("/tasks/{task_id}/resume")
async def resume_task(board: TheBoard, task_id: str) -> Json:
    """Release it, or hand it back with your edits."""
    return await in_own_thread(lambda: stopping.resume_task(board, PERSON, task_id).json())


@router.post("/tasks/{task_id}/open")
async def open_task(board: TheBoard, task_id: str) -> Json:
    """Take it over until it is resumed. The answer has its folder, on the server's host."""
    return await in_own_thread(lambda: takeover.take_over(board, PERSON, task_id).json())


@router.post("/stop")
async def stop_all(home: TheHome, why: Reason = _NO_REASON) -> Json:
    """End every run on every board, and pause automation."""
    return await in_own_thread(lambda: stopping.pause(home, PERSON, why.reason or "", stop_runs=True).json())


@router.post("/pause")
async def pause(home: TheHome, why: Reason = _NO_REASON) -> Json:
    """Let runs finish, and start nothing new on any board."""
    return await in_own_thread(lambda: stopping.pause(home, PERSON, why.reason or "").json())


@router.post("/resume")
async def resume(home: TheHome) -> Json:
    """End the pause. The tasks that were stopped one by one stay stopped."""
    return await in_own_thread(lambda: stopping.resume(home, PERSON, only_pause=True).json())


@router.get("/report")
def report(
    board: TheBoard,
    since: Annotated[int | None, Query(ge=0, lt=2**40, description="Unix seconds; by default a day ago")] = None,
    all_boards: bool = False,
) -> Report:
    """What needs you, what is ready to merge, what runs, what finished, and what it cost."""
    return report_on(board.home, every_board(board.home) if all_boards else [board], since)
