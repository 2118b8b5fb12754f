"""What the work has come to: the report of `triago status`, a task's diff and review, and landing that work."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from orchestrator.board.board import all_boards as every_board
from orchestrator.domain.task import PERSON
from orchestrator.operations import landing
from orchestrator.views import review
from orchestrator.views.report import Report, diff_json, report_on
from orchestrator.web.context import Body, Json, TheBoard, TheJobs, in_own_thread, refusal

router = APIRouter(tags=["Results"])
Commit = Annotated[str, Query(pattern="^[0-9a-f]{40,64}$")]


class Reviewed(Body):
    commit: str | None = None
    """Refuse unless the branch is still at this commit."""


class Merge(Reviewed):
    squash: bool = False
    resolve: bool = False
    """Hand a conflict or a failed check to an agent. The answer then has `handed_over`."""
    skip_check: bool = False


class Push(Reviewed):
    squash: bool = False
    """Push one commit in place of the branch's history."""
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
def ready_to_merge(board: TheBoard) -> review.Queue:
    """The finished plans and tasks whose branches are not merged."""
    return review.queue(board)


@router.get("/tasks/{task_id}/review")
def task_review(board: TheBoard, task_id: str) -> review.Review:
    """The changed files, checks, verdicts and cost of a task or a whole plan, and whether it can be merged."""
    return review.review_of(board, task_id)


@router.get("/tasks/{task_id}/patch")
def file_patch(
    board: TheBoard, task_id: str, base: Commit, commit: Commit, file: Annotated[int, Query(ge=0)] = 0
) -> Json:
    """One file's patch. `file` is its position among the `files` of a review's branch. A huge patch is null."""
    return {"patch": review.patch_of(board, task_id, base, commit, file)}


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


@router.post("/tasks/{task_id}/pr", response_model=landing.PullRequest)
async def pull_request(
    board: TheBoard, jobs: TheJobs, task_id: str, how: Push | None = None
) -> landing.PullRequest | Response:
    """Push finished work, and open a pull request through `gh`.

    A refusal has `secrets` if the commits add any, each with its `id` and its `place`.
    """
    options = (how or Push()).model_dump()
    with jobs.started(board, task_id) as job:
        try:
            return await in_own_thread(
                lambda: landing.open_pull_request(board, PERSON, task_id, progress=job.update, **options)
            )
        except landing.HoldsSecrets as error:
            secrets = [{"id": one.id, "place": one.place} for one in error.found]
            return refusal(409, error.problem, secrets=secrets)


@router.post("/tasks/{task_id}/request-changes")
def request_changes(board: TheBoard, task_id: str, request: ChangeRequest) -> Json:
    """Send finished work back, on the same branch."""
    return {"ok": True, "sent_back": [one.id for one in landing.request_changes(board, PERSON, task_id, request.body)]}
