"""Decides what runs a profile's work, or says why nothing can."""

import os
import shlex
import shutil
import time
from dataclasses import dataclass, replace

from orchestrator import config
from orchestrator.credentials import Credentials
from orchestrator.errors import TriagoError
from orchestrator.hermes.lane import HOW_TO_CONNECT, real_hermes, reports_by_mcp
from orchestrator.home import Home
from orchestrator.llm.endpoint import resolve_for_worker
from orchestrator.store.backend import backend_of
from orchestrator.triage import automation, daily_limits
from profiles.profile import AGENTS, DEFAULT, Profile
from prompts.overrides import HomeFileError

COMMAND, MODEL, EMBEDDED, CHECK = "command", "model", "embedded", "check"


@dataclass(frozen=True)
class Lane:
    # An agent's name, COMMAND, MODEL, or EMBEDDED for the model lane on the embedded model.
    name: str
    # The executable, and after it a command's own arguments.
    argv: tuple[str, ...] = ()
    extra_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class NoLane:
    remedy: str
    # Whether a root may fall back to the model lane.
    lacks_agent: bool = False


def lane_of(home: Home, assignee: str) -> Lane | NoLane:
    if home.roster.find(assignee) is None:
        return NoLane(
            f"there is no profile '{assignee}'. Run `triago profile create {assignee} --agent AGENT`, or reassign"
        )
    profile = home.roster.get(assignee)
    try:
        return NoLane(profile.problem) if profile.problem else _lane(home, profile)
    except ValueError as error:
        return NoLane(f"the command of profile '{profile.name}' cannot be split into words: {error}")


def judging_lane(home: Home, assignee: str, own: Lane | NoLane) -> Lane | NoLane:
    """A root whose profile has no agent is judged in the model lane."""
    return model_lane(home, assignee) if isinstance(own, NoLane) and own.lacks_agent else own


def _lane(home: Home, profile: Profile) -> Lane | NoLane:
    if profile.command:
        # A missing executable is found at the start, and counts as the task's failure.
        executable, *arguments = shlex.split(profile.command)
        return Lane(COMMAND, (os.path.expanduser(executable), *arguments))  # noqa: PTH111
    if profile.agent == MODEL:
        return model_lane(home, profile.name)
    choose = f"`triago profile set {profile.name} --agent {'|'.join(AGENTS)}`, or `--command CMD`"
    if profile.agent and profile.agent not in AGENTS:
        return NoLane(f"profile '{profile.name}' names the unknown agent '{profile.agent}'. Run {choose}")
    agent = profile.agent or "hermes"
    if found := real_hermes(home.environ) if agent == "hermes" else shutil.which(agent, path=home.environ.get("PATH")):
        if agent == "hermes" and not (backend_of(home).hermes_can_open or reports_by_mcp(home, profile.name)):
            return NoLane(f"Hermes's own kanban tools need a SQLite file. {HOW_TO_CONNECT}")
        return Lane(agent, (os.path.abspath(found),), tuple(shlex.split(profile.agent_args)))  # noqa: PTH100
    if profile.agent:
        return NoLane(f"`{agent}` is not on the dispatcher's PATH. Install it, or run {choose}")
    return NoLane(f"profile '{profile.name}' has no agent, and Hermes is not installed. Run {choose}", lacks_agent=True)


def model_lane(home: Home, profile: str) -> Lane | NoLane:
    own = replace(home, profile=profile.lower() or DEFAULT)
    try:
        endpoint = resolve_for_worker(config.load(own), Credentials.load(own))
        budget = daily_limits.today(home, config.load(home).kanban, time.time())
    except (TriagoError, HomeFileError) as error:
        return NoLane(str(error))
    if problem := automation.lacking_consent(automation.read(home), endpoint) or budget.problem:
        return NoLane(problem)
    return Lane(EMBEDDED if endpoint.api == "embedded" else MODEL)
