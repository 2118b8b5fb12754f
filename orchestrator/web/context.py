"""What the routes share: FastAPI dependencies for the home, board and filter, and threads for slow work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, HTTPException, Query, Request
from fastapi.dependencies.utils import get_flat_params
from pydantic import BaseModel, ConfigDict
from starlette.requests import HTTPConnection

from orchestrator.board.board import Board
from orchestrator.domain.problem import InvalidInput
from orchestrator.home import Home
from orchestrator.operations.models import CachedModels
from orchestrator.store.tasks import TaskFilter

T = TypeVar("T")
Json = dict[str, Any]
OK: Json = {"ok": True}


class Body(BaseModel):
    """The base of request bodies. An unknown key is refused, so that no caller believes that it was honoured."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


@dataclass(eq=False)
class Job:
    """The progress of one request to a model, as text for the page."""

    status: str = "starting"
    notices: list[str] = field(default_factory=list)

    def update(self, status: str) -> None:
        self.status = status or self.status

    def notice(self, text: str) -> None:
        self.notices.append(text)


class Jobs:
    """The server's requests to models that are under way, so that a page can show their progress."""

    def __init__(self) -> None:
        self.models = CachedModels()
        self._by_card: dict[tuple[str, str], list[Job]] = {}

    def of(self, board: Board, task_id: str) -> Job | None:
        return next(reversed(self._by_card.get((board.slug, task_id), [])), None)

    @contextmanager
    def started(self, board: Board, task_id: str) -> Iterator[Job]:
        """A request that was cancelled may outlast the next one's start, so a card can have several."""
        jobs = self._by_card.setdefault((board.slug, task_id), [])
        jobs.append(job := Job())
        try:
            yield job
        finally:
            jobs.remove(job)
            if not jobs:
                del self._by_card[board.slug, task_id]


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


async def _jobs(request: HTTPConnection) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


TheJobs = Annotated[Jobs, Depends(_jobs)]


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
