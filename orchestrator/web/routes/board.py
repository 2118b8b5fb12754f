"""Whole boards: reading one, choosing among them, import and export."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from orchestrator.board.board import all_boards, board_details
from orchestrator.board.team import team
from orchestrator.domain import PERSON, Status
from orchestrator.operations import settings, transfer
from orchestrator.operations.transfer import Options, Report
from orchestrator.views import columns, statistics
from orchestrator.views.columns import Mention
from orchestrator.views.diagnostics import Diagnostic, diagnose
from orchestrator.web.context import Body, Json, TheBoard, TheFilter, TheHome, in_own_thread

router = APIRouter(tags=["Board"])
Limit = Annotated[int, Query(ge=1, le=1000)]
_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


class NewBoard(Body):
    slug: str
    name: str | None = None
    description: str | None = None
    default_workdir: str | None = None
    """The repository for its worktrees."""
    switch: bool = False
    """Make it the current board."""


@router.get("/board")
def whole_board(board: TheBoard, wanted: TheFilter) -> Json:
    """Every task in full, as Hermes gives it. On a large board, use `/columns`."""
    with board.read() as store:
        return columns.whole_board(store, wanted)


@router.get("/columns")
def first_pages(board: TheBoard, wanted: TheFilter, limit: Limit = 20) -> columns.FirstPages:
    with board.read() as store:
        return columns.first_pages(store, wanted, limit)


@router.get("/columns/{status}")
def column_page(
    board: TheBoard,
    wanted: TheFilter,
    status: Status,
    offset: Annotated[int, Query(ge=0, le=2**31)] = 0,
    limit: Limit = 20,
) -> columns.Column:
    with board.read() as store:
        return columns.column(store, status, wanted, offset, limit)


@router.get("/counts")
def column_counts(board: TheBoard, wanted: TheFilter) -> dict[str, int]:
    with board.read() as store:
        return columns.counts(store, wanted)


@router.get("/search")
def newest_matches(board: TheBoard, wanted: TheFilter, limit: Limit = 20) -> list[Mention]:
    with board.read() as store:
        return [Mention.of(task) for task in store.columns.newest(wanted, limit)]


@router.get("/inbox")
def needs_you(board: TheBoard) -> list[columns.Item]:
    with board.read() as store:
        return columns.inbox(store)


@router.get("/diagnostics")
def diagnostics(board: TheBoard) -> dict[str, list[Diagnostic]]:
    with board.read() as store:
        return {"diagnostics": diagnose(store)}


@router.get("/stats")
def stats(board: TheBoard) -> Json:
    with board.read() as store:
        return statistics.stats(store)


@router.get("/assignees")
def assignees(board: TheBoard) -> Json:
    with board.read() as store:
        return {"assignees": statistics.assignees(store, team(board.home).names())}


@router.get("/boards")
def list_boards(board: TheBoard) -> Json:
    return {"boards": [board_details(one) for one in all_boards(board.home)], "current": board.slug}


@router.post("/boards")
def create_board(home: TheHome, new: NewBoard) -> Json:
    given = {"name": new.name or "", "description": new.description or "", "workdir": new.default_workdir or ""}
    board = settings.create_board(home, PERSON, new.slug, **given)
    if new.switch:
        settings.switch_board(home, PERSON, board.slug)
    return {"board": board_details(board)}


@router.post("/import", openapi_extra={"requestBody": _FILE | {"required": True}})
async def import_backlog(
    request: Request,
    board: TheBoard,
    name: str = "",
    plan: bool = False,
    dry_run: bool = False,
    include_closed: bool = False,
    tenant: str | None = None,
) -> Report:
    """The body is the file, whose `name` tells its format. Cards are held unless `plan`, and get no check."""
    data, options = await request.body(), Options(plan, dry_run, include_closed, False, tenant)
    return await in_own_thread(lambda: transfer.import_tasks(board, PERSON, data, options, name))


@router.get("/export")
def export_board(board: TheBoard, format: Literal["json", "csv"] = "json") -> Response:
    text = "".join(transfer.export_text(board, format))
    # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
    content, kind = (text.encode("utf-8-sig"), "text/csv") if format == "csv" else (text.encode(), "application/json")
    return Response(content, media_type=kind, headers={"Content-Disposition": f'attachment; filename="board.{format}"'})
