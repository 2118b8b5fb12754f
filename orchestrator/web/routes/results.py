"""What the work has come to: the report of `triago status`, a task's diff, and landing that work."""

import time
from typing import Annotated

from fastapi import APIRouter, Query

from orchestrator.board.board import all_boards as every_board
from orchestrator.domain import PERSON
from orchestrator.operations import landing
from orchestrator.views.report import DEFAULT_SECONDS, Report, diff_json, report_on
from orchestrator.web.context import Body, Json, TheBoard, in_own_thread

router = APIRouter(tags=["Results"])


class Merge(Body):
    squash: bool = False
    resolve: bool = False
    """Hand a conflict or a failed check to an agent. The answer then has `handed_over`."""
    skip_check: bool = False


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
    boards = every_board(board.home) if all_boards else [board]
    return report_on(board.home, boards, int(time.time()) - DEFAULT_SECONDS if since is None else since)


@router.get("/tasks/{task_id}/diff")
def task_diff(board: TheBoard, task_id: str, stat: bool = False) -> Json:
    """What a task or a whole plan changed against its base. With `stat`, the patches are left empty."""
    return diff_json(board, task_id, stat=stat)


@router.post("/tasks/{task_id}/merge")
async def merge(board: TheBoard, task_id: str, how: Merge | None = None) -> landing.Merged:
    """Merge finished work into its base branch, if the result passes the check."""
    return await in_own_thread(lambda: landing.merge(board, PERSON, task_id, **(how or Merge()).model_dump()))


@router.post("/tasks/{task_id}/pr")
async def pull_request(board: TheBoard, task_id: str) -> landing.PullRequest:
    """Push finished work, and open a pull request through `gh`."""
    return await in_own_thread(lambda: landing.open_pull_request(board, PERSON, task_id))


@router.post("/tasks/{task_id}/request-changes")
def request_changes(board: TheBoard, task_id: str, request: ChangeRequest) -> Json:
    """Send finished work back, on the same branch."""
    return {"ok": True, "sent_back": [one.id for one in landing.request_changes(board, PERSON, task_id, request.body)]}
