"""Asking a model for plans and for assessments, and a person's decisions on what it gives."""

from dataclasses import replace
from typing import Annotated, Any, Self

from fastapi import APIRouter, Query
from pydantic import Field, model_validator

from orchestrator.board.details import originals, plan_json, wording_json
from orchestrator.board.situation import Situation
from orchestrator.domain.job import JobKind
from orchestrator.domain.problem import Problem
from orchestrator.domain.task import PERSON
from orchestrator.limits import MAX_DEPTH
from orchestrator.operations import assessing, investigating, planning, steering
from orchestrator.operations.planning import Outcome, PlanRequest
from orchestrator.views.activity import call_json
from orchestrator.views.card import proposal_json, waiting
from orchestrator.views.graph import Graph, graph_of
from orchestrator.web.context import OK, Body, Json, TheBoard, TheFilter, in_own_thread, problem_json
from orchestrator.web.jobs import ACCEPTED, Launch, Running, TheJobs

router = APIRouter(tags=["Planning"])


class Asking(Body):
    author: str | None = None
    preview: bool = False
    """Store a proposal, to approve, revise or reject."""


class Decomposing(Asking):
    depth: int | None = Field(default=None, ge=1, le=MAX_DEPTH)
    """How many levels the plan may have. By default 2."""


class Feedback(Body):
    author: str | None = None
    feedback: str = ""


class Decision(Body):
    revision: int | None = None
    """Refuse unless the proposal is still this one."""


class OwnPlan(Decision):
    plan: dict[str, Any]
    """`{rationale, tasks: [{key, title, body, assignee, needs, part_of}]}`, checked as a model's plan is."""


class Earlier(Body):
    revision: int
    newest: int | None = None
    """Refuse if the card has had a later revision than this one."""


class Undoing(Body):
    force: bool = False
    """Although work has started, or the text was edited since."""


@router.post("/tasks/{task_id}/specify", response_model=Json, responses=ACCEPTED)
async def specify(launch: Launch, task_id: str, asking: Asking | None = None) -> Any:
    """Have the model rewrite a triage card as one task's spec."""
    asking = asking or Asking()
    return await _plan(launch, JobKind.SPECIFY, task_id, asking, PlanRequest("specify", **asking.model_dump()))


@router.post("/tasks/{task_id}/decompose", response_model=Json, responses=ACCEPTED)
async def decompose(launch: Launch, task_id: str, asking: Decomposing | None = None) -> Any:
    """Have the model split a card into tasks."""
    asking = asking or Decomposing()
    return await _plan(launch, JobKind.DECOMPOSE, task_id, asking, PlanRequest("decompose", **asking.model_dump()))


@router.post("/tasks/{task_id}/replan", response_model=Json, responses=ACCEPTED)
async def replan(launch: Launch, task_id: str, body: Feedback) -> Any:
    """Propose a change to the unfinished part of a root's plan."""
    request = PlanRequest("replan", author=body.author, feedback=body.feedback.strip())
    return await _plan(launch, JobKind.REPLAN, task_id, body, request)


@router.post("/tasks/{task_id}/revise", response_model=Json, responses=ACCEPTED)
async def revise(launch: Launch, task_id: str, body: Feedback) -> Any:
    """Have the model change the proposal."""
    request = await in_own_thread(lambda: planning.revision_request(launch.board, PERSON, task_id, body.feedback))
    return await _plan(launch, JobKind.REVISE, task_id, body, replace(request, author=body.author))


@router.get("/tasks/{task_id}/proposal")
def read_proposal(board: TheBoard, task_id: str) -> Json:
    """The plan that waits for approval."""
    with board.read() as store:
        return proposal_json(store, waiting(store, task_id))


@router.put("/tasks/{task_id}/proposal")
def write_proposal(board: TheBoard, task_id: str, own: OwnPlan) -> Json:
    """Make your own plan the proposal."""
    written = steering.write_plan(board, PERSON, task_id, own.plan, own.revision)
    with board.read() as store:
        return proposal_json(store, written)


@router.post("/tasks/{task_id}/approve")
def approve(board: TheBoard, task_id: str, decision: Decision) -> Json:
    """Put the proposal on the board exactly as it stands."""
    return _outcome_json(steering.approve(board, PERSON, task_id, decision.revision))


@router.post("/tasks/{task_id}/reject")
def reject(board: TheBoard, task_id: str, decision: Decision) -> Json:
    """Drop the proposal, and hold the card."""
    return OK | {"revision": steering.reject(board, PERSON, task_id, decision.revision).revision}


@router.post("/tasks/{task_id}/restore")
def restore(board: TheBoard, task_id: str, earlier: Earlier) -> Json:
    """Propose one of the card's revisions again."""
    restored = steering.restore(board, PERSON, task_id, earlier.revision, newest=earlier.newest)
    with board.read() as store:
        return proposal_json(store, restored)


@router.post("/tasks/{task_id}/cancel")
def cancel_planning(board: TheBoard, jobs: TheJobs, task_id: str) -> Json:
    """Give up on the plan that is being made."""
    jobs.cancel_planning(board, task_id)
    return OK


@router.post("/tasks/{task_id}/undo")
async def undo(board: TheBoard, task_id: str, undoing: Undoing) -> Json:
    """Take back the card's plan or spec, and hold the card."""
    done = await in_own_thread(lambda: steering.undo(board, PERSON, task_id, force=undoing.force))
    if isinstance(done, steering.Decided):
        return done.json() | {"cancelled": [], "kept": []}
    return OK | {"cancelled": [task.id for task in done.cancelled], "kept": [task.id for task in done.kept]}


@router.get("/tasks/{task_id}/history")
def history(board: TheBoard, task_id: str) -> Json:
    """Every revision of the card's plan, and the card's earlier words."""
    with board.read() as store:
        wordings = list(map(wording_json, originals(store, store.tasks.get(task_id))))
        return {"plans": [plan_json(one) for one in store.plans.of(task_id)], "originals": wordings}


@router.get("/tasks/{task_id}/graph")
def graph(board: TheBoard, task_id: str) -> Graph:
    """The plan or proposal as a graph, with its critical path."""
    with board.read() as store:
        return graph_of(Situation(board, store), task_id)


@router.get("/tasks/{task_id}/calls")
def calls(board: TheBoard, task_id: str, last: Annotated[int, Query(ge=1, le=1000)] = 50) -> Json:
    """The card's requests to models, with the exact prompts and replies."""
    with board.read() as store:
        return {"calls": [call_json(store, call) for call in store.calls.of(store.tasks.get(task_id).id)[-last:]]}


def _outcome_json(outcome: Outcome) -> Json:
    # The CLI's JSON may have null for `child_ids`. Here it is always a list.
    children = {} if outcome.verb == "specify" else {"child_ids": list(outcome.child_ids)}
    return outcome.json() | children | {"notes": list(outcome.notes)}


async def _plan(launch: Launch, kind: JobKind, task_id: str, sent: Body, request: PlanRequest) -> Any:
    def work(job: Running) -> Json:
        outcome = planning.plan(launch.board, PERSON, task_id, request, job, launch.jobs.models)
        if outcome.error:
            job.fail(outcome.error.problem)
        return _outcome_json(outcome) | (problem_json(outcome.error.problem) if outcome.error else {})

    return await launch(kind, task_id, sent, work)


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


@router.post("/triage", response_model=Json, responses=ACCEPTED)
async def assess(launch: Launch, wanted: TheFilter, body: Assessing) -> Any:
    """Suggest what to do with each card. It changes no card, and one that the model failed on has an `error`."""
    request = assessing.AssessRequest(body.ids, wanted, use_model=body.use_model, fresh=body.fresh)

    def work(job: Running) -> Json:
        found = assessing.assess(launch.board, PERSON, request, job, launch.jobs.models)
        if error := next((card.error for card in found.cards if card.error), None):
            job.fail(Problem("not_assessed", error))
        return found.json()

    return await launch(JobKind.ASSESS, None, body, work)


class Investigating(Cards):
    profile: str | None = None
    """Whose agent investigates. By default the card's assignee's."""
    budget_usd: float | None = None
    """For each run. By default 2."""
    max_runtime_seconds: int | None = None
    """For each run. By default 1200."""
    fresh: bool = False
    """Pay for a card again although it has not changed."""
    dry_run: bool = False
    """Only say which cards would get a run."""


@router.post("/triage/investigate", response_model=Json, responses=ACCEPTED)
async def investigate(launch: Launch, wanted: TheFilter, body: Investigating) -> Any:
    """Pays for one agent run on each bug report, and answers once each has its verdict. It changes no card."""
    request = investigating.InvestigateRequest(wanted=wanted, **body.model_dump(exclude={"all"}))

    def work(job: Running) -> Json:
        found = investigating.investigate(launch.board, PERSON, request, job)
        if problem := next(iter(found.refused.values()), None):
            job.fail(problem)
        return _with_problems(found)

    return await launch(JobKind.INVESTIGATE, None, body, work)


@router.post("/tasks/{task_id}/drop-test")
def drop_test(board: TheBoard, task_id: str) -> Json:
    """The test that reproduces the card's bug is wrong, so its work need not pass it."""
    investigating.drop_test(board, PERSON, task_id)
    return OK


class Deciding(Cards):
    shown: dict[str, str] = Field(default_factory=dict)
    """The `digest` of each card's suggestion as you read it. A card that has another by now is refused."""


class Accepting(Deciding):
    reason: str = ""
    """Why a card is closed, in place of the suggested reason."""


@router.post("/triage/accept")
def accept_suggestions(board: TheBoard, wanted: TheFilter, cards: Accepting) -> Json:
    """Make the suggested changes. `all` closes no card, and lists those that it would under `to_name`."""
    return _with_problems(
        assessing.decide(board, PERSON, cards.ids, wanted, accept=True, shown=cards.shown, reason=cards.reason)
    )


@router.post("/triage/dismiss")
def dismiss_suggestions(board: TheBoard, wanted: TheFilter, cards: Deciding) -> Json:
    """Drop the suggestions."""
    return _with_problems(assessing.decide(board, PERSON, cards.ids, wanted, accept=False, shown=cards.shown))


@router.get("/triage/start")
def accepted_cards(board: TheBoard, wanted: TheFilter) -> Json:
    """The accepted cards that wait to be started, in the order in which they would start."""
    return {"cards": [one.json() for one in assessing.accepted(board, wanted)]}


@router.post("/triage/start")
def start_cards(board: TheBoard, wanted: TheFilter, cards: Cards) -> Json:
    """Release accepted cards. A small one starts as it is, and the others are left to be planned."""
    return _with_problems(assessing.start(board, PERSON, cards.ids, wanted))


@router.post("/triage/close")
def close_cards(board: TheBoard, body: Closing) -> Json:
    """Archive cards on your own verdict."""
    return _with_problems(assessing.close(board, PERSON, body.ids, body.duplicate_of, body.reason))


@router.post("/triage/undo")
def undo_decisions(board: TheBoard, cards: Named) -> Json:
    """Take back the last decision on each card. A card that has been planned since is refused."""
    return _with_problems(assessing.undo(board, PERSON, cards.ids))


@router.get("/tasks/{task_id}/related")
def related(board: TheBoard, task_id: str, limit: Annotated[int, Query(ge=1, le=assessing.MAX_RELATED)] = 10) -> Json:
    """The cards and files that bear on a card."""
    return assessing.related_json(board, task_id, limit)


def _with_problems(result: assessing.Decisions | investigating.Investigated) -> Json:
    return result.json() | {"problems": {task_id: problem_json(why) for task_id, why in result.refused.items()}}
