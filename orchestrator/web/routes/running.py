"""The work on tasks: starting, reading and stopping its runs, and then reviewing and landing it."""

import os
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import Response
from pydantic import Field

from orchestrator.board.board import all_boards as every_board
from orchestrator.domain.task import PERSON
from orchestrator.landing.status import worktree_status
from orchestrator.limits import MAX_NUMBER
from orchestrator.operations import dispatching, landing, merge_queue, publishing, runs, stopping, takeover, tasks
from orchestrator.views.activity import pieces_of
from orchestrator.views.merge_queue import MergeQueue, merge_queue_of
from orchestrator.views.report import Report, diff_json, report_on
from orchestrator.views.review import Queue, Review, patch_of, queue, review_of
from orchestrator.web.context import OK, Body, Json, TheBoard, TheHome, TheJobs, in_own_thread, refusal

router = APIRouter(tags=["Work"])
_LOG_BYTES = 2_000_000
Commit = Annotated[str, Query(pattern="^[0-9a-f]{40,64}$")]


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


class Reviewed(Body):
    commit: str | None = None
    """Refuse unless the branch is still at this commit."""


class Merge(Reviewed):
    squash: bool = False
    resolve: bool = False
    """Hand a conflict or a failed check to an agent. The answer then has `handed_over`."""
    skip_check: bool = False


class MergeEach(Body):
    ids: Annotated[list[str], Field(max_length=1000)] = []  # noqa: RUF012
    all: bool = False
    """Every unmerged result, in place of `ids`."""
    squash: bool = False
    resolve: bool = False
    skip_check: bool = False


class Push(Reviewed):
    squash: bool = False
    """Push one commit in place of the branch's history."""
    draft: bool = False
    """Open it as a draft."""
    reopen: bool = False
    """Open it again, if it was closed."""
    allow_secrets: list[str] = []  # noqa: RUF012
    """The ids of findings that are no secrets."""


class ChangeRequest(Body):
    body: str
    """What to change."""


@router.get("/report")
def report(
    board: TheBoard,
    since: Annotated[int | None, Query(ge=0, lt=2**40, description="Unix seconds; by default a day ago")] = None,
    all_boards: bool = False,
) -> Report:
    """What needs you, what is ready to merge, what runs, what finished, and what it cost."""
    return report_on(board.home, every_board(board.home) if all_boards else [board], since)


@router.get("/tasks/{task_id}/diff")
def task_diff(board: TheBoard, task_id: str, stat: bool = False) -> Json:
    """What a task or a whole plan changed against its base. With `stat`, the patches are left empty."""
    return diff_json(board, task_id, stat=stat)


@router.get("/ready-to-merge")
def ready_to_merge(board: TheBoard) -> Queue:
    """The finished plans and tasks whose branches are not merged."""
    return queue(board)


@router.get("/tasks/{task_id}/review")
def task_review(board: TheBoard, task_id: str) -> Review:
    """The changed files, checks, verdicts and cost of a task or a whole plan, and whether it can be merged."""
    return review_of(board, task_id)


@router.get("/tasks/{task_id}/patch")
def file_patch(
    board: TheBoard, task_id: str, base: Commit, commit: Commit, file: Annotated[int, Query(ge=0)] = 0
) -> Json:
    """One file's patch. `file` is its position among the `files` of a review's branch. A huge patch is null."""
    return {"patch": patch_of(board, task_id, base, commit, file)}


@router.get("/tasks/{task_id}/progress")
def progress(board: TheBoard, jobs: TheJobs, task_id: str) -> Json:
    """The step that a merge or a pull request has reached, while this server works on one."""
    job = jobs.of(board, task_id)
    return {"status": job and job.status}


@router.post("/tasks/{task_id}/merge", response_model=landing.Merged)
async def merge(board: TheBoard, jobs: TheJobs, task_id: str, how: Merge | None = None) -> landing.Merged | Response:
    """Merge finished work into its base branch, if the result passes the check.

    A refusal has a `fault` if `resolve` would hand that to an agent.
    """
    options = (how or Merge()).model_dump()
    with jobs.started(board, task_id) as job:
        try:
            return await in_own_thread(lambda: landing.merge(board, PERSON, task_id, progress=job.update, **options))
        except landing.NotMerged as error:
            return refusal(409, error.problem, fault=error.fault)


@router.post("/merge")
async def merge_each(board: TheBoard, how: MergeEach) -> Json:
    """Merge several results in order, each checked on top of the last. One that is refused is set aside."""
    if how.all == bool(how.ids):
        raise HTTPException(400, "Give ids or all.")
    flags = how.model_dump(exclude={"ids", "all"})
    outcomes = await in_own_thread(lambda: list(merge_queue.merge_each(board, PERSON, how.ids or None, **flags)))
    return {"ok": all(one.ok for one in outcomes), "results": [one.json() for one in outcomes]}


@router.get("/merge-queue")
def read_merge_queue(board: TheBoard) -> MergeQueue:
    """The results that automation is to merge or push, in order, each with what keeps it from that."""
    return merge_queue_of(board)


@router.post("/tasks/{task_id}/pr", response_model=publishing.PullRequest)
async def pull_request(
    board: TheBoard, jobs: TheJobs, task_id: str, how: Push | None = None
) -> publishing.PullRequest | Response:
    """Push finished work, and open or update its pull request.

    A refusal has `secrets` if the commits add any, each with its `id` and its `place`.
    """
    options = (how or Push()).model_dump()
    with jobs.started(board, task_id) as job:
        try:
            return await in_own_thread(
                lambda: publishing.open_pull_request(board, PERSON, task_id, progress=job.update, **options)
            )
        except publishing.HoldsSecrets as error:
            secrets = [{"id": one.id, "place": one.place} for one in error.found]
            return refusal(409, error.problem, secrets=secrets)


@router.post("/tasks/{task_id}/request-changes")
def request_changes(board: TheBoard, task_id: str, request: ChangeRequest) -> Json:
    """Send finished work back, on the same branch."""
    return {"ok": True, "sent_back": [one.id for one in landing.request_changes(board, PERSON, task_id, request.body)]}
