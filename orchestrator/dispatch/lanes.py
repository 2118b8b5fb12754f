"""Lanes: what runs a profile's work, and the command that starts it."""

import os
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator import config, limits
from orchestrator.agents.preset import Invocation as Invocation
from orchestrator.agents.preset import Job
from orchestrator.agents.programs import PRESETS
from orchestrator.credentials import Credentials, dotenv_in
from orchestrator.dispatch.environment import for_profile
from orchestrator.domain.problem import Problem, Remedy, TriagoError
from orchestrator.domain.task import Task
from orchestrator.hermes.lane import HOW_TO_CONNECT, real_hermes, reports_by_mcp
from orchestrator.hermes.newer_workers import obstacle
from orchestrator.home import DATABASE_URL, PYTHON, Home
from orchestrator.llm.endpoint import resolve_for_worker
from orchestrator.secrecy.known import Known
from orchestrator.store.backend import backend_of
from orchestrator.triage import automation, daily_limits
from profiles.profile import AGENTS, DEFAULT, Profile
from prompts.overrides import HomeFileError

COMMAND, MODEL, EMBEDDED, CHECK = "command", "model", "embedded", "check"
_CLAUDES_PROVIDER_SWITCHES = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_BASE_URL")


@dataclass(frozen=True)
class Lane:
    # An agent's name, COMMAND, MODEL, EMBEDDED or CHECK. EMBEDDED is the model lane on the embedded model. CHECK
    # repeats a report that bypassed the task's commit or check.
    name: str
    # The executable. For a command, its arguments follow.
    argv: tuple[str, ...] = ()
    extra_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class NoLane:
    """Why a profile's tasks cannot start."""

    problem: Problem

    @property
    def lacks_agent(self) -> bool:
        """Whether the profile merely has no agent. Its roots can then be judged in the model lane."""
        return self.problem.code == "no_agent"


def lane_of(home: Home, assignee: str) -> Lane | NoLane:
    if home.roster.find(assignee) is None:
        create = Remedy("profile create", rest=f"{assignee} --agent AGENT", purpose="Reassign the task, or run")
        return _no_lane("no_profile", f"there is no profile '{assignee}'", create)
    profile = home.roster.get(assignee)
    try:
        return _no_lane("bad_profile", profile.problem) if profile.problem else _lane(home, profile)
    except ValueError as error:
        return _no_lane("bad_profile", f"the command of profile '{profile.name}' cannot be split into words: {error}")


def judging_lane(home: Home, assignee: str, own: Lane | NoLane) -> Lane | NoLane:
    """The lane for a profile's roots: its `own` lane, or the model lane if the profile has no agent."""
    return model_lane(home, assignee) if isinstance(own, NoLane) and own.lacks_agent else own


def model_lane(home: Home, profile: str) -> Lane | NoLane:
    own = replace(home, profile=profile.lower() or DEFAULT)
    try:
        endpoint = resolve_for_worker(config.load(own), Credentials.load(own))
        budget = daily_limits.today(home, config.load(home).kanban, time.time())
    except TriagoError as error:
        return NoLane(error.problem)
    except HomeFileError as error:
        return _no_lane("bad_profile", str(error))
    if problem := automation.lacking_consent(automation.read(home), endpoint) or budget.problem:
        return _no_lane("no_model", str(problem))
    return Lane(EMBEDDED if endpoint.api == "embedded" else MODEL)


def invocation(
    lane: Lane,
    task: Task,
    workspace: Path,
    brief: Path,
    identity: dict[str, str],
    *,
    checks: Sequence[str] = (),
    budget_usd: float | None = None,
    resume: str | None = None,
    check_seconds: int | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Invocation:
    """The command line that starts a lane's program. `Job` explains the inputs."""
    if lane.name == COMMAND:
        return Invocation(list(lane.argv))
    if lane.name not in PRESETS:
        return Invocation([*PYTHON, "orchestrator.workers.model"], reads_brief=False)
    job = Job(
        executable=lane.argv[0],
        task_id=task.id,
        profile=str(task.assignee),
        workspace=workspace,
        brief=brief,
        server=[*PYTHON, "orchestrator", "mcp"],
        identity=identity,
        environ=environ,
        check_seconds=check_seconds or task.max_runtime_seconds or limits.COMMAND_SECONDS,
        checks=checks,
        model=task.model_override,
        budget_usd=budget_usd,
        resume=resume,
        skills=task.skills,
        goal_mode=bool(task.goal_mode),
        extra_args=lane.extra_args,
    )
    return PRESETS[lane.name](job)


def _lane(home: Home, profile: Profile) -> Lane | NoLane:
    if profile.command:
        # The executable is not looked up here. If it is missing, the launch fails, and that counts against the task.
        executable, *arguments = shlex.split(profile.command)
        return Lane(COMMAND, (os.path.expanduser(executable), *arguments))  # noqa: PTH111
    if profile.agent == MODEL:
        return model_lane(home, profile.name)
    choose = Remedy("profile set", rest=f"{profile.name} --agent {'|'.join(AGENTS)}", purpose="To choose an agent")
    if profile.agent and profile.agent not in AGENTS:
        return _no_lane("unknown_agent", f"profile '{profile.name}' names the unknown agent '{profile.agent}'", choose)
    agent = profile.agent or "hermes"
    if found := real_hermes(home.environ) if agent == "hermes" else shutil.which(agent, path=home.environ.get("PATH")):
        if agent == "hermes" and (problem := obstacle(found, home, profile)):
            return _no_lane("hermes_gateway", problem)
        if agent == "hermes" and not (backend_of(home).hermes_can_open or reports_by_mcp(home, profile.name)):
            return _no_lane("not_connected", f"Hermes's own kanban tools need a SQLite file. {HOW_TO_CONNECT}")
        if agent == "claude" and (
            key := _withheld_gateway_key(home, profile) or _withheld_provider_switch(home, profile)
        ):
            passing = Remedy("profile set", rest=f"{profile.name} --env-passthrough {key}", purpose="To pass it on")
            return _no_lane(
                "withheld_login", f"{key} is withheld, so Claude Code would send the work elsewhere", passing
            )
        return Lane(agent, (os.path.abspath(found),), tuple(shlex.split(profile.agent_args)))  # noqa: PTH100
    if profile.agent:
        return _no_lane("not_installed", f"`{agent}` is not on the dispatcher's PATH. Install it", choose)
    return _no_lane("no_agent", f"profile '{profile.name}' has no agent, and Hermes is not installed", choose)


def _no_lane(code: str, sentence: str, *remedies: Remedy) -> NoLane:
    return NoLane(Problem(code, sentence, remedies))


def withheld_keys(home: Home, profile: str) -> list[str]:
    """The names of the planner's keys in a profile's .env, which its workers do not get."""
    given = for_profile(home, Known.of(home), profile).variables
    return [name for name in dotenv_in(home.roster.folder(profile)) if name not in given and name != DATABASE_URL]


def _withheld_provider_switch(home: Home, profile: Profile) -> str | None:
    if not (switches := [name for name in _CLAUDES_PROVIDER_SWITCHES if home.environ.get(name) not in (None, "", "0")]):
        return None
    companions = for_profile(home, Known.of(home), profile.name).inheritance.companions
    return next((name for name in switches if name in companions), None)


def _withheld_gateway_key(home: Home, profile: Profile) -> str | None:
    if profile.name != DEFAULT or "ANTHROPIC_BASE_URL" not in dotenv_in(home.roster.folder(DEFAULT)):
        return None
    return next((name for name in withheld_keys(home, DEFAULT) if name.startswith("ANTHROPIC_")), None)
