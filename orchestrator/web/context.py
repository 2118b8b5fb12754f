"""What the routes share: the home, board and filter of a request, threads for slow work, and answering a failure."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from http import HTTPStatus
from typing import Annotated, Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException as StarletteException
from starlette.requests import HTTPConnection

from orchestrator.board.board import Board
from orchestrator.domain.problem import (
    ConfigError,
    Conflict,
    InvalidInput,
    Problem,
    StoreError,
    TriagoError,
    UnknownTask,
    problem_of,
)
from orchestrator.home import Home
from orchestrator.store.tasks import TaskFilter
from orchestrator.views.wording import shown
from prompts.overrides import HomeFileError

T = TypeVar("T")
Json = dict[str, Any]
OK: Json = {"ok": True}


class Body(BaseModel):
    """The base of request bodies. An unknown key is refused, so that no caller believes that it was honoured."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Refusal(Conflict):
    """A conflict whose answer has more keys than its problem's."""

    def __init__(self, cause: TriagoError, **details: object) -> None:
        super().__init__(cause, code=cause.problem.code)
        self.details = details


async def refuse_unknown_parameters(request: Request) -> None:
    """FastAPI ignores unknown query parameters, so a mistyped filter would give a wrong answer that looks right."""
    known = {"board", *(parameter.alias for parameter in get_flat_params(request.scope["route"].dependant))}
    if unknown := [name for name in request.query_params if name not in known]:
        raise HTTPException(422, f"query.{unknown[0]}: This route does not take that parameter")


async def in_own_thread(work: Callable[[], T]) -> T:
    """Runs work that may wait for a model or a process, without using up the threads that serve the other routes."""
    return await to_thread.run_sync(work, limiter=CapacityLimiter(1))


async def _home(request: HTTPConnection) -> Home:
    home: Home = request.app.state.home
    return home


TheHome = Annotated[Home, Depends(_home)]


_Slug = Annotated[str, Query(description="A board's slug; by default the current one")]


def _board(request: HTTPConnection, board: _Slug = "") -> Board:
    try:
        return Board.locate(request.app.state.home, board or request.app.state.board)
    except InvalidInput as error:
        raise HTTPException(404, error.problem) from None


TheBoard = Annotated[Board, Depends(_board)]


def _chosen_slug(request: HTTPConnection, board: _Slug = "") -> str | None:
    """For a route that may need no board, and so must work when the current one cannot be found."""
    return _board(request, board).slug if board else request.app.state.board


ChosenSlug = Annotated[str | None, Depends(_chosen_slug)]


async def _filter(
    tenant: str = "",
    assignee: Annotated[str, Query(description="`none` for the tasks that have none")] = "",
    include_archived: bool = False,
    q: Annotated[str, Query(max_length=500, description='Words, "phrases" and #tags that a card must all have')] = "",
    workflow_template_id: str = "",
    current_step_key: str = "",
) -> TaskFilter:
    return TaskFilter(
        tenant=tenant or None,
        assignee=None if assignee in ("", "none") else assignee,
        unassigned=assignee == "none",
        include_archived=include_archived,
        search=q,
        workflow_template_id=workflow_template_id or None,
        current_step_key=current_step_key or None,
    )


TheFilter = Annotated[TaskFilter, Depends(_filter)]


# The HTTP status for each exception. The most specific class wins.
_STATUSES: dict[type[Exception], int] = {
    TriagoError: 400,
    UnicodeEncodeError: 400,
    UnknownTask: 404,
    Conflict: 409,
    ConfigError: 409,
    HomeFileError: 409,
    RequestValidationError: 422,
    StoreError: 503,
    OSError: 503,
}
# Python's own names for these differ between its versions.
_CODES = {413: "too_large", 422: "wrong_shape"}
# For each of pydantic's faults that a person can type their way into.
_WANTED = {
    "float_parsing": "a number",
    "finite_number": "a number",
    "int_parsing": "a whole number",
    "greater_than_equal": "at least {ge:,.0f}",
    "less_than_equal": "at most {le:,.0f}",
    "string_too_long": "at most {max_length:,} characters",
}


def problem_json(problem: Problem) -> dict[str, Any]:
    return asdict(shown(problem))


def refusal(status: int, cause: Problem | str, headers: Mapping[str, str] | None = None, **more: object) -> Response:
    """A cause that is only a sentence takes its code from the status."""
    if isinstance(cause, str):
        cause = Problem(_CODES.get(status) or HTTPStatus(status).name.lower(), cause)
    # JSONResponse cannot encode half a surrogate pair, which a sentence may quote from the request.
    return Response(json.dumps(problem_json(cause) | more), status, headers, "application/json")


def details_of(error: Exception) -> Json:
    return error.details if isinstance(error, Refusal) else {}


def answer_failures(app: FastAPI) -> None:
    for kind, status in _STATUSES.items():
        app.add_exception_handler(kind, lambda _, error, status=status: refusal(status, _problem(error)))

    app.add_exception_handler(Refusal, lambda _, error: refusal(409, _problem(error), **details_of(error)))

    @app.exception_handler(StarletteException)
    def answer(_: Request, error: StarletteException) -> Response:
        return refusal(error.status_code, error.detail, error.headers)


def _problem(error: Exception) -> Problem:
    if isinstance(error, UnicodeEncodeError):
        return Problem("invalid_input", "The request holds text that is not valid Unicode.")
    if not isinstance(error, RequestValidationError):
        return problem_of(error)
    first, *_ = faults = error.errors()[:5]
    sentence = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in faults)
    wanted = _WANTED.get(first["type"], "").format(**first.get("ctx", {}))
    return Problem(_CODES[422], sentence, for_page=wanted and f"That must be {wanted}.")
