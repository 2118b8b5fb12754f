"""What the work has come to: the report of `triago status`, and a task's diff."""

import time
from typing import Annotated

from fastapi import APIRouter, Query

from orchestrator.board.board import all_boards as every_board
from orchestrator.views.report import DEFAULT_SECONDS, Report, diff_json, report_on
from orchestrator.web.context import Json, TheBoard

router = APIRouter(tags=["Results"])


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
