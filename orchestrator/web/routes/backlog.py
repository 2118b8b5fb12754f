"""Triaging a backlog, and what bears on a card."""

from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import model_validator

from orchestrator.domain.task import PERSON
from orchestrator.operations import assessing
from orchestrator.views.related import MOST, related_json
from orchestrator.web.context import Body, Json, TheBoard, TheFilter, TheJobs, in_own_thread, problem_json

router = APIRouter(tags=["Backlog"])


class Cards(Body):
    ids: list[str] | None = None
    all: bool = False
    """Every card in triage that the query's filters match."""

    @model_validator(mode="after")
    def _names_cards(self) -> Self:
        if self.all == (self.ids is not None):
            raise ValueError("Give ids or all")
        return self


class Assessing(Cards):
    use_model: bool = True
    """If false, nothing is spent, and only duplicates, tags and links are suggested."""
    fresh: bool = False
    """Assess a card again although it has not changed."""


class Named(Body):
    ids: list[str]


class Closing(Named):
    duplicate_of: str | None = None
    """Without it, the cards are declined."""
    reason: str = ""


@router.get("/triage")
def suggestions(board: TheBoard, wanted: TheFilter) -> Json:
    """The suggestions that wait for a decision, in the order in which to do the work."""
    return assessing.suggestions(board, wanted).json()


@router.post("/triage")
async def assess(board: TheBoard, jobs: TheJobs, wanted: TheFilter, body: Assessing) -> Json:
    """Answers when the model has, and changes no card. A card that the model failed on has an `error`."""
    request = assessing.AssessRequest(body.ids, wanted, use_model=body.use_model, fresh=body.fresh)
    return (await in_own_thread(lambda: assessing.assess(board, PERSON, request, models=jobs.models))).json()


@router.post("/triage/accept")
def accept_suggestions(board: TheBoard, wanted: TheFilter, cards: Cards) -> Json:
    """`all` closes no card, and lists those that it would under `to_name`."""
    return _decisions_json(assessing.decide(board, PERSON, cards.ids, wanted, accept=True))


@router.post("/triage/dismiss")
def dismiss_suggestions(board: TheBoard, wanted: TheFilter, cards: Cards) -> Json:
    return _decisions_json(assessing.decide(board, PERSON, cards.ids, wanted, accept=False))


@router.post("/triage/close")
def close_cards(board: TheBoard, body: Closing) -> Json:
    """Archive cards on your own verdict."""
    return _decisions_json(assessing.close(board, PERSON, body.ids, body.duplicate_of, body.reason))


@router.post("/triage/undo")
def undo_decisions(board: TheBoard, cards: Named) -> Json:
    """Take back the last decision on each card. A card that has been planned since is refused."""
    return _decisions_json(assessing.undo(board, PERSON, cards.ids))


@router.get("/tasks/{task_id}/related")
def related(board: TheBoard, task_id: str, limit: Annotated[int, Query(ge=1, le=MOST)] = 10) -> Json:
    return related_json(board, task_id, limit)


def _decisions_json(decisions: assessing.Decisions) -> Json:
    return decisions.json() | {"problems": {task_id: problem_json(why) for task_id, why in decisions.refused.items()}}
