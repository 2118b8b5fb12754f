"""Import and export."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from orchestrator.board.actor import PERSON
from orchestrator.operations import transfer
from orchestrator.operations.transfer import Options, Report
from orchestrator.web.context import TheBoard, slowly

router = APIRouter(tags=["Import and export"])

_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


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
    return await slowly(lambda: transfer.import_tasks(board, PERSON, data, options, name))


@router.get("/export")
def export_board(board: TheBoard, format: Literal["json", "csv"] = "json") -> Response:
    text = "".join(transfer.export_text(board, format))
    # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
    content, kind = (text.encode("utf-8-sig"), "text/csv") if format == "csv" else (text.encode(), "application/json")
    return Response(content, media_type=kind, headers={"Content-Disposition": f'attachment; filename="board.{format}"'})
