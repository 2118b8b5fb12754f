"""The home: its health, settings, spending and profiles."""

import time
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import Field

from orchestrator import config
from orchestrator.board.board import all_boards, own_rules
from orchestrator.board.details import profile_json
from orchestrator.board.team import team
from orchestrator.config import PageSettings
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import PERSON
from orchestrator.operations import profiles, sandbox, settings
from orchestrator.views.activity import cost_report
from orchestrator.views.status import automation_status, orchestration, today_json
from orchestrator.web.context import OK, Body, Json, TheBoard, TheHome, in_own_thread, problem_json
from orchestrator.web.jobs import TheJobs
from prompts.overrides import HomeFileError

router = APIRouter(tags=["Home"])


class Orchestration(Body):
    orchestrator_profile: str | None = None
    default_assignee: str | None = None
    auto_decompose: bool | None = None
    auto_promote_children: bool | None = None
    plan_approval: Literal["risky", "always", "never"] | None = None
    daily_auto_calls: int | None = Field(default=None, ge=0, le=10**9)
    daily_agent_usd: float | None = Field(default=None, ge=0, le=10**9)
    daily_spend_usd: float | None = Field(default=None, ge=0, le=10**9)
    based_on: dict[Literal["daily_auto_calls", "daily_agent_usd", "daily_spend_usd"], float] = Field(
        default_factory=dict
    )
    """The limits that the edit started from. If one has changed since, the answer is 409."""


class SandboxChange(Body):
    enabled: bool | None = None
    add: dict[Literal["read", "write", "sockets", "hosts"], list[str]] = Field(default_factory=dict)
    """What sandboxed workers may also reach. One bad entry refuses the whole change."""
    forget: list[str] = Field(default_factory=list)
    """Entries to take off any of the lists."""


class Rules(Body):
    text: str
    based_on: str | None = None
    """The text that the edit started from. If it has changed since, the answer is 409."""


class Description(Body):
    description: str | None = None
    based_on: str | None = None
    """The text that the edit started from. If it has changed since, the answer is 409."""


class Describing(Body):
    overwrite: bool = False
    """Replace a description that a person wrote."""


@router.get("/health")
def health(request: Request, board: TheBoard) -> Json:
    """200 if the board and the config can be read."""
    config.load(board.home)
    with board.read() as store:
        return OK | {"version": request.app.version, "board": board.slug, "latest_event_id": store.events.last_id()}


@router.get("/session")
def session(request: Request) -> Json:
    """Signs the page in."""
    return {"token": request.app.state.access.token}


@router.get("/status")
def status(board: TheBoard) -> Json:
    """The model in use, today's spending against its limits, and whether anything is dispatching."""
    return automation_status(board)


@router.get("/config")
def page_settings(home: TheHome) -> PageSettings:
    """The settings under `dashboard.kanban`."""
    return config.load(home).page


@router.get("/orchestration")
def read_orchestration(home: TheHome) -> Json:
    """The settings for planning, and the daily limits."""
    return orchestration(home)


@router.put("/orchestration")
def change_orchestration(home: TheHome, changes: Orchestration) -> Json:
    """Change those settings in `config.yaml`."""
    wanted = changes.model_dump(exclude_none=True)
    based_on = wanted.pop("based_on")
    settings.set_orchestration(home, PERSON, wanted, based_on)
    return orchestration(home)


@router.get("/sandbox")
def read_sandbox(home: TheHome) -> Json:
    """It holds for every board. `problem` says why no sandbox can run on this machine."""
    state, problem = sandbox.sandbox_state(home)
    return state.model_dump() | {"problem": problem and problem_json(problem)}


@router.patch("/sandbox")
def change_sandbox(home: TheHome, change: SandboxChange) -> Json:
    """Change what sandboxed workers may reach, or turn the sandbox off or on."""
    added = {str(name): entries for name, entries in change.add.items()}
    sandbox.change_sandbox(home, PERSON, added, change.forget, change.enabled)
    return read_sandbox(home)


@router.get("/house-rules")
def read_house_rules(board: TheBoard) -> Json:
    """The house rules. `text` is this board's own, and `in_force` has the home's before it."""
    return {"text": own_rules(board), "in_force": board.house_rules()}


@router.put("/house-rules")
def write_house_rules(board: TheBoard, rules: Rules) -> Json:
    """Replace this board's house rules."""
    settings.set_house_rules(board, PERSON, rules.text, rules.based_on)
    return read_house_rules(board)


@router.get("/cost")
def cost(
    board: TheBoard,
    days: Annotated[int | None, Query(ge=1, le=36500)] = None,
    every_board: Annotated[bool, Query(alias="all_boards")] = False,
) -> Json:
    """What Triago's model calls and the agents' runs have cost."""
    since = int(time.time()) - days * 86400 if days else 0
    report = cost_report(all_boards(board.home) if every_board else [board], since)
    return report | {"today": today_json(board.home, config.load(board.home).kanban)}


@router.get("/profiles")
def list_profiles(home: TheHome) -> Json:
    """The profiles, with their descriptions."""
    return {"profiles": [profile_json(home, profile) for profile in team(home).all()]}


@router.patch("/profiles/{name}")
def describe(home: TheHome, name: str, written: Description) -> Json:
    """Change a profile's description."""
    if home.roster.find(name) is None:
        raise HTTPException(404, f"There is no profile '{name}' on this host.")
    if written.description is not None:
        profiles.set_description(home, PERSON, name, written.description, written.based_on)
    profile = home.roster.get(name)
    return OK | {"profile": profile.name, "description": profile.description}


@router.post("/profiles/{name}/describe-auto")
async def describe_auto(board: TheBoard, jobs: TheJobs, name: str, describing: Describing | None = None) -> Json:
    """Have a model write a profile's description."""
    overwrite = bool(describing and describing.overwrite)
    try:
        described = await in_own_thread(
            lambda: profiles.describe_auto(board, PERSON, [name], overwrite=overwrite, models=jobs.models)
        )
    except (TriagoError, HomeFileError) as error:
        described = [profiles.Described(name, False, str(error))]
    return described[0].json()
