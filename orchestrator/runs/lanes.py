"""Lanes: what runs a profile's work, or why nothing can, and what a judge that is only a model must not pass."""

import os
import shlex
import time
from dataclasses import replace

from orchestrator import agents
from orchestrator.agents import ACP, COMMAND, MODEL
from orchestrator.agents.programs import Placing
from orchestrator.board import automation, checks, reviews
from orchestrator.credentials import Credentials, dotenv_in
from orchestrator.domain.problem import ConfigError, Problem, Remedy, TriagoError
from orchestrator.domain.records import frozen
from orchestrator.domain.task import Task
from orchestrator.home import DATABASE_URL, Home
from orchestrator.runs.confinement import why_not_as_asked
from orchestrator.runs.environment import for_profile
from orchestrator.secrecy.known import Known
from orchestrator.store import backend_of
from orchestrator.store.store import Store
from profiles.profile import DEFAULT, Profile
from prompts.overrides import HomeFileError

EMBEDDED, CHECK = "embedded", "check"


@frozen
class Lane:
    # An agent's name, COMMAND, MODEL, EMBEDDED or CHECK. EMBEDDED is the model lane on the embedded model. CHECK
    # repeats a report that bypassed the task's commit or check.
    name: str
    # The executable. For a command, its arguments follow.
    argv: tuple[str, ...] = ()
    extra_args: tuple[str, ...] = ()


@frozen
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
        if profile.problem:
            return _no_lane("bad_profile", profile.problem)
        return NoLane(problem) if (problem := why_not_as_asked(home, profile.name)) else _lane(home, profile)
    except ConfigError as error:
        return NoLane(error.problem)
    except ValueError as error:
        return _no_lane("bad_profile", f"the command of profile '{profile.name}' cannot be split into words: {error}")


def judging_lane(home: Home, assignee: str, own: Lane | NoLane) -> Lane | NoLane:
    """The lane for a profile's roots: its `own` lane, or the model lane if the profile has no agent."""
    return model_lane(home, assignee) if isinstance(own, NoLane) and own.lacks_agent else own


def model_lane(home: Home, profile: str) -> Lane | NoLane:
    # Imported here, because every worktree's run loads this module, and most need no settings.
    from orchestrator import config
    from orchestrator.llm.endpoint import resolve_for_worker
    from orchestrator.planning import daily_limits

    own = replace(home, profile=profile.lower() or DEFAULT)
    try:
        endpoint = resolve_for_worker(config.load(own), Credentials.load(own))
        budget = daily_limits.today(home, config.load(home).kanban, time.time())
    except TriagoError as error:
        return NoLane(error.problem)
    except HomeFileError as error:
        return _no_lane("bad_profile", str(error))
    if problem := automation.lacking_consent(automation.read(home), endpoint) or budget.problem:
        return NoLane(Problem.of("no_model", problem))
    return Lane(EMBEDDED if endpoint.api == "embedded" else MODEL)


def _lane(home: Home, profile: Profile) -> Lane | NoLane:
    if profile.command:
        # The executable is not looked up here. If it is missing, the launch fails, and that counts against the task.
        executable, *arguments = shlex.split(profile.command)
        return Lane(COMMAND, (os.path.expanduser(executable), *arguments))  # noqa: PTH111
    if profile.agent == MODEL:
        return model_lane(home, profile.name)
    listed = f"one of {', '.join(agents.CHOICES)}"
    choose = Remedy("profile set", (), f"{profile.name} --agent AGENT", f"Give it a --command, or {listed}")
    kind, _, command = profile.agent.partition(":")
    if kind == ACP and command.strip():
        executable, *arguments = shlex.split(command)
        if found := agents.executable(ACP, home.environ, os.path.expanduser(executable)):  # noqa: PTH111
            return Lane(ACP, (found, *arguments), tuple(shlex.split(profile.agent_args)))
        return _no_lane("not_installed", f"`{executable}` is not an executable that the dispatcher can find", choose)
    if (agent := profile.agent or agents.HOST) not in agents.NAMES:
        return _no_lane("unknown_agent", f"profile '{profile.name}' names the unknown agent '{agent}'", choose)
    program = agents.named(agent)
    if found := agents.executable(agent, home.environ):
        placing = Placing(
            executable=found,
            profile=profile.name,
            folder=(folder := home.roster.folder(profile.name)),
            extra_args=(extra_args := tuple(shlex.split(profile.agent_args))),
            board_is_file=backend_of(home).hermes_can_open,
            environ=home.environ,
            dotenv=dotenv_in(folder),
            withheld_keys=lambda: withheld_keys(home, profile.name),
            withheld_companions=lambda: for_profile(home, Known.of(home), profile.name).inheritance.companions,
        )
        return NoLane(problem) if (problem := program.obstacle(placing)) else Lane(agent, (found,), extra_args)
    if profile.agent:
        return _no_lane("not_installed", f"`{agent}` is not on the dispatcher's PATH. {program.how_to_install}", choose)
    return _no_lane("no_agent", f"profile '{profile.name}' has no agent, and Hermes is not installed", choose)


def _no_lane(code: str, sentence: str, *remedies: Remedy) -> NoLane:
    return NoLane(Problem(code, sentence, remedies))


def withheld_keys(home: Home, profile: str) -> list[str]:
    """The names of the planner's keys in a profile's .env, which its workers do not get."""
    given = for_profile(home, Known.of(home), profile).variables
    return [name for name in dotenv_in(home.roster.folder(profile)) if name not in given and name != DATABASE_URL]


@frozen
class KnownGap:
    title: str
    body: str


def known_gap(store: Store, root: Task) -> KnownGap | None:
    """Work that the root certainly still needs. A judge without tools can only add a task for it."""
    if words := store.events.changes_wanted(root.id):
        return KnownGap("Make the requested changes", words)
    if failure := checks.failure_in_run(store, root):
        return KnownGap("Make the project's check pass", f"With all parts merged, {failure}:\n\n{failure.output}")
    return None


def who_can_edit(home: Home, store: Store, root: Task, preferred_id: str = "") -> str | None:
    """A profile of the plan that has an agent: the preferred subtask's, else the first that is no reviewer."""
    subtasks = [task for task in store.parts.subtasks(root.id) if task.finished and task.assignee]
    subtasks.sort(key=lambda task: (bool(reviews.last_verdict(store, task)), task.id != preferred_id))
    for task in subtasks:
        if isinstance(lane := lane_of(home, str(task.assignee)), Lane) and lane.name not in (MODEL, EMBEDDED):
            return task.assignee
    return None
