"""What a handler is given: the home, the board that was asked for, and a place for slow work."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, HTTPException, Query
from pydantic import BaseModel, ConfigDict
from starlette.requests import HTTPConnection

from orchestrator.board.board import Board
from orchestrator.errors import InvalidInput
from orchestrator.home import Home
from orchestrator.store.tasks import TaskFilter
from orchestrator.triage.desk import Desk

T = TypeVar("T")
Json = dict[str, Any]
OK: Json = {"ok": True}


class Body(BaseModel):
    """Unknown keys are ignored, since Hermes's clients send more than we need."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)


async def _home(request: HTTPConnection) -> Home:
    home: Home = request.app.state.home
    return home


async def _desk(request: HTTPConnection) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


def _board(
    request: HTTPConnection, board: Annotated[str, Query(description="A board's slug; by default the current one")] = ""
) -> Board:
    try:
        return Board.locate(request.app.state.home, board or request.app.state.board)
    except InvalidInput as error:
        raise HTTPException(404, str(error)) from None


async def _filter(
    tenant: str = "",
    assignee: str = "",
    include_archived: bool = False,
    q: Annotated[str, Query(max_length=500, description="Words that must all be in the id, title, body or tags")] = "",
) -> TaskFilter:
    return TaskFilter(tenant=tenant or None, assignee=assignee or None, include_archived=include_archived, search=q)


TheHome = Annotated[Home, Depends(_home)]
TheDesk = Annotated[Desk, Depends(_desk)]
TheBoard = Annotated[Board, Depends(_board)]
TheFilter = Annotated[TaskFilter, Depends(_filter)]


async def slowly(work: Callable[[], T]) -> T:
    """For what may wait on a model or a process: it takes none of the threads that serve the other routes."""
    return await to_thread.run_sync(work, limiter=CapacityLimiter(1))
