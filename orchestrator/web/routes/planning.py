"""Asking for plans, and steering them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from orchestrator import config, limits
from orchestrator.board.actor import PERSON
from orchestrator.board.graph import Graph, graph_of
from orchestrator.board.shapes import plan_json
from orchestrator.board.views import originals
from orchestrator.dispatch.stopping import undo_and_stop
from orchestrator.overview.plans import proposal_json
from orchestrator.triage import proposals
from orchestrator.triage.cost import call_json
from orchestrator.triage.outcome import Outcome
from orchestrator.web.context import OK, Body, Json, TheBoard, TheDesk, slowly

router = APIRouter(prefix="/tasks/{task_id}", tags=["Planning"])


class Asking(Body):
    author: str | None = None
    preview: bool = False
    """Store a proposal, to approve, revise or reject."""


class Feedback(Body):
    author: str | None = None
    feedback: str = ""


class Decision(Body):
    revision: int | None = None
    """Refuse unless the proposal is still this one."""


class OwnPlan(Decision):
    plan: dict[str, Any]
    """`{rationale, tasks: [{key, title, body, assignee, needs}]}`, under the checks that a model's plan passes."""


class Undoing(Body):
    force: bool = False
    """Although work has started."""


def _told(outcome: Outcome) -> Json:
    # Unlike the command line's, this list is never null.
    children = {} if outcome.verb == "specify" else {"child_ids": list(outcome.child_ids)}
    return outcome.json() | children | {"notes": list(outcome.notes)}


@router.post("/specify")
async def specify(board: TheBoard, desk: TheDesk, task_id: str, asking: Asking | None = None) -> Json:
    """Answers when the model has. A failure is 200, with `ok: false` and a `reason`."""
    asked = asking or Asking()
    return _told(await slowly(lambda: desk.plan(board, "specify", task_id, asked.author, preview=asked.preview)))


@router.post("/decompose")
async def decompose(board: TheBoard, desk: TheDesk, task_id: str, asking: Asking | None = None) -> Json:
    """Answers when the model has. A failure is 200, with `ok: false` and a `reason`."""
    asked = asking or Asking()
    return _told(await slowly(lambda: desk.plan(board, "decompose", task_id, asked.author, preview=asked.preview)))


@router.post("/replan")
async def replan(board: TheBoard, desk: TheDesk, task_id: str, wish: Feedback) -> Json:
    """Propose a change to the unfinished part of a root's plan."""
    return _told(await slowly(lambda: desk.plan(board, "replan", task_id, wish.author, feedback=wish.feedback.strip())))


@router.post("/revise")
async def revise(board: TheBoard, desk: TheDesk, task_id: str, wish: Feedback) -> Json:
    """Have the model change the proposal."""
    limits.check_filled("feedback", wish.feedback)
    return _told(await slowly(lambda: desk.revise(board, task_id, wish.author, wish.feedback)))


@router.get("/proposal")
def read_proposal(board: TheBoard, task_id: str) -> Json:
    with board.read() as store:
        return proposal_json(store, proposals.waiting(store, task_id))


@router.put("/proposal")
def write_proposal(board: TheBoard, task_id: str, own: OwnPlan) -> Json:
    settings = config.load(board.home).kanban
    with board.having(task_id).write() as store:
        stored = proposals.propose_own(board.home, store, settings, task_id, own.plan, PERSON, own.revision)
        return proposal_json(store, stored)


@router.post("/approve")
def approve(board: TheBoard, task_id: str, decision: Decision) -> Json:
    settings = config.load(board.home).kanban
    with board.having(task_id).write() as store:
        return _told(proposals.approve(board.home, store, settings, task_id, PERSON, decision.revision))


@router.post("/reject")
def reject(board: TheBoard, task_id: str, decision: Decision) -> Json:
    with board.having(task_id).write() as store:
        return OK | {"revision": proposals.reject(store, task_id, PERSON, decision.revision).revision}


@router.post("/undo")
async def undo(board: TheBoard, task_id: str, undoing: Undoing) -> Json:
    def work() -> Json:
        with board.having(task_id).write() as store:
            done = undo_and_stop(board, store, task_id, PERSON, force=undoing.force)
        return OK | {"cancelled": [task.id for task in done.cancelled], "kept": [task.id for task in done.kept]}

    return await slowly(work)


@router.get("/history")
def history(board: TheBoard, task_id: str) -> Json:
    with board.read() as store:
        wordings = originals(store, store.tasks.get(task_id))
        return {"plans": [plan_json(one) for one in store.plans.of(task_id)], "originals": wordings}


@router.get("/graph")
def graph(board: TheBoard, task_id: str) -> Graph:
    with board.read() as store:
        return graph_of(store, task_id)


@router.get("/calls")
def calls(board: TheBoard, task_id: str, last: Annotated[int, Query(ge=1, le=1000)] = 50) -> Json:
    """The exact prompts and replies."""
    with board.read() as store:
        return {"calls": [call_json(store, call) for call in store.calls.of(store.tasks.get(task_id).id)[-last:]]}
