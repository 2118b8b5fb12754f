"""Reviewing finished work, and landing it."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from orchestrator.domain.job import JobKind
from orchestrator.domain.problem import Problem
from orchestrator.domain.task import PERSON
from orchestrator.operations import landing, merge_queue, publishing
from orchestrator.views.merge_queue import MergeQueue, merge_queue_of
from orchestrator.views.report import diff_json
from orchestrator.views.review import Queue, Review, patch_of, queue, review_of
from orchestrator.web.context import Body, Json, Refusal, TheBoard
from orchestrator.web.jobs import ACCEPTED, Launch, Running, TheJobs

router = APIRouter(tags=["Work"])
Commit = Annotated[str, Query(pattern="^[0-9a-f]{40,64}$")]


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
    commits: Annotated[dict[str, str] | None, Field(max_length=1000)] = None
    """By id, the commit that each branch must still be at. With `all`, only these results are merged."""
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


@router.post("/tasks/{task_id}/merge", response_model=landing.Merged, responses=ACCEPTED)
async def merge(launch: Launch, task_id: str, how: Merge | None = None) -> Any:
    """Merge finished work into its base branch, if the result passes the check.

    A refusal has a `fault` if `resolve` would hand that to an agent.
    """
    sent = how or Merge()

    def work(job: Running) -> landing.Merged:
        try:
            return landing.merge(
                launch.board, PERSON, task_id, progress=job.update, confirm=job.check, **sent.model_dump()
            )
        except landing.NotMerged as error:
            raise Refusal(error, fault=error.fault) from None

    return await launch(JobKind.MERGE, task_id, sent, work)


@router.post("/merge", response_model=Json, responses=ACCEPTED)
async def merge_each(launch: Launch, how: MergeEach) -> Any:
    """Merge several results in order, each checked on top of the last. One that is refused is set aside."""
    if how.all == bool(how.ids):
        raise HTTPException(400, "Give ids or all.")
    flags = how.model_dump(exclude={"ids", "all"})

    def work(job: Running) -> Json:
        board, ids = launch.board, how.ids or None
        outcomes = list(merge_queue.merge_each(board, PERSON, ids, confirm=job.check, progress=job.update, **flags))
        if left := sum(not one.ok for one in outcomes):
            job.fail(Problem("set_aside", f"{len(outcomes) - left} of {len(outcomes)} went through."))
        results = [one.json() | ({"plain": one.problem.plain} if one.problem else {}) for one in outcomes]
        return {"ok": not left, "results": results}

    return await launch(JobKind.MERGE_ALL, None, how, work)


@router.get("/merge-queue")
def read_merge_queue(board: TheBoard) -> MergeQueue:
    """The results that automation is to merge or push, in order, each with what keeps it from that."""
    return merge_queue_of(board)


@router.post("/tasks/{task_id}/pr", response_model=publishing.PullRequest, responses=ACCEPTED)
async def pull_request(launch: Launch, task_id: str, how: Push | None = None) -> Any:
    """Push finished work, and open or update its pull request.

    A refusal has `secrets` if the commits add any, each with its `id` and its `place`.
    """
    sent = how or Push()

    def work(job: Running) -> publishing.PullRequest:
        try:
            return publishing.open_pull_request(launch.board, PERSON, task_id, progress=job.update, **sent.model_dump())
        except publishing.HoldsSecrets as error:
            raise Refusal(error, secrets=[{"id": one.id, "place": one.place} for one in error.found]) from None

    return await launch(JobKind.PR, task_id, sent, work)


@router.post("/tasks/{task_id}/request-changes")
def request_changes(board: TheBoard, task_id: str, request: ChangeRequest) -> Json:
    """Send finished work back, on the same branch."""
    return {"ok": True, "sent_back": [one.id for one in landing.request_changes(board, PERSON, task_id, request.body)]}
