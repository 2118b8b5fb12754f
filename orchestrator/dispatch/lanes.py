"""Lanes: what runs a profile's work, and the command that starts it. No agent gets a flag that bypasses its checks."""

import json
import os
import shlex
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator import config
from orchestrator.credentials import Credentials
from orchestrator.dispatch.environment import for_profile
from orchestrator.domain import Task
from orchestrator.errors import TriagoError
from orchestrator.hermes.lane import HOW_TO_CONNECT, real_hermes, reports_by_mcp
from orchestrator.hermes.newer_workers import obstacle
from orchestrator.home import PYTHON, Home
from orchestrator.llm.endpoint import resolve_for_worker
from orchestrator.secrecy.known import Known
from orchestrator.store.backend import backend_of
from orchestrator.triage import automation, daily_limits
from profiles.profile import AGENTS, DEFAULT, Profile
from prompts.overrides import HomeFileError

COMMAND, MODEL, EMBEDDED, CHECK = "command", "model", "embedded", "check"
# Linux refuses a longer environment variable.
_MOST_VARIABLE_BYTES = 100_000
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
    """Why a profile's tasks cannot start, and what to do about it."""

    remedy: str
    # Whether the profile merely has no agent. Its roots can then be judged in the model lane.
    lacks_agent: bool = False


@dataclass(frozen=True)
class Invocation:
    argv: list[str]
    # Whether the brief is sent to the program's standard input.
    reads_brief: bool = True
    environment: dict[str, str] = field(default_factory=dict)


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
    """The lane for a profile's roots: its `own` lane, or the model lane if the profile has no agent."""
    return model_lane(home, assignee) if isinstance(own, NoLane) and own.lacks_agent else own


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


def invocation(lane: Lane, task: Task, workspace: Path, brief: Path, identity: dict[str, str]) -> Invocation:
    """The command line that starts a lane's program.

    `identity` holds the variables that tell `triago mcp` which run it serves. They are written into the agent's MCP
    settings, because agents do not pass their own environment to a server.
    """
    command, *args = [*PYTHON, "orchestrator", "mcp"]
    start, extra = list(lane.argv), list(lane.extra_args)
    model = ["--model", task.model_override] if task.model_override else []
    if lane.name == COMMAND:
        return Invocation(start)
    if lane.name == "hermes":
        skills = [word for skill in task.skills for word in ("--skills", skill)]
        argv = [
            *start,
            "-p",
            str(task.assignee),
            "--cli",
            *skills,
            *model,
            *extra,
            "chat",
            "-q",
            f"work kanban task {task.id}",
            *(["-Q"] if task.goal_mode else []),
        ]
        fits = brief.stat().st_size < _MOST_VARIABLE_BYTES
        text = brief.read_text(encoding="utf-8") if fits else f"Read your brief in {brief} before you start."
        return Invocation(argv, reads_brief=False, environment={"HERMES_EPHEMERAL_SYSTEM_PROMPT": text})
    if lane.name == "claude":
        # Without alwaysLoad, the model must search for kanban_complete before it can call it.
        server = {"command": command, "args": args, "env": identity, "alwaysLoad": True}
        servers = json.dumps({"mcpServers": {"kanban": server}})
        tools = ["--mcp-config", servers, "--strict-mcp-config", "--allowedTools", "mcp__kanban"]
        permissions = ["--permission-mode", "acceptEdits", "--permission-prompts", "none"]
        return Invocation([*start, "-p", "--output-format", "json", *tools, *permissions, *model, *extra])
    if lane.name == "codex":
        # Unless the server is required, the first turn does not wait for its tools.
        server = {"command": command, "args": args, "required": True, "default_tools_approval_mode": "approve"}
        settings = server | {f"env.{name}": value for name, value in identity.items()}
        tools = [
            w
            for key, v in settings.items()
            for w in ("-c", f"mcp_servers.kanban.{key}={json.dumps(v, ensure_ascii=False)}")
        ]
        sandbox = ["--skip-git-repo-check", "-s", "workspace-write", "-C", str(workspace)]
        return Invocation([*start, "exec", "--json", "--ephemeral", *sandbox, *tools, *model, *extra, "-"])
    if lane.name == "opencode":
        servers = json.dumps(
            {"mcp": {"kanban": {"type": "local", "command": [command, *args], "environment": identity}}}
        )
        argv = [
            *start,
            "run",
            "--format",
            "json",
            "--dir",
            str(workspace),
            *model,
            *extra,
            "Do the task in this brief.",
        ]
        return Invocation(argv, environment={"OPENCODE_CONFIG_CONTENT": servers})
    return Invocation([*PYTHON, "orchestrator.workers.model"], reads_brief=False)


def _lane(home: Home, profile: Profile) -> Lane | NoLane:
    if profile.command:
        # The executable is not looked up here. If it is missing, the launch fails, and that counts against the task.
        executable, *arguments = shlex.split(profile.command)
        return Lane(COMMAND, (os.path.expanduser(executable), *arguments))  # noqa: PTH111
    if profile.agent == MODEL:
        return model_lane(home, profile.name)
    choose = f"`triago profile set {profile.name} --agent {'|'.join(AGENTS)}`, or `--command CMD`"
    if profile.agent and profile.agent not in AGENTS:
        return NoLane(f"profile '{profile.name}' names the unknown agent '{profile.agent}'. Run {choose}")
    agent = profile.agent or "hermes"
    if found := real_hermes(home.environ) if agent == "hermes" else shutil.which(agent, path=home.environ.get("PATH")):
        if agent == "hermes" and (problem := obstacle(found, home, profile)):
            return NoLane(problem)
        if agent == "hermes" and not (backend_of(home).hermes_can_open or reports_by_mcp(home, profile.name)):
            return NoLane(f"Hermes's own kanban tools need a SQLite file. {HOW_TO_CONNECT}")
        if agent == "claude" and (switch := _withheld_provider_switch(home, profile)):
            return NoLane(
                f"{switch} is set, but its credentials are withheld, and without it Claude Code would send the work to "
                f"another provider. Run `triago profile set {profile.name} --env-passthrough {switch}`, or unset it"
            )
        return Lane(agent, (os.path.abspath(found),), tuple(shlex.split(profile.agent_args)))  # noqa: PTH100
    if profile.agent:
        return NoLane(f"`{agent}` is not on the dispatcher's PATH. Install it, or run {choose}")
    return NoLane(f"profile '{profile.name}' has no agent, and Hermes is not installed. Run {choose}", lacks_agent=True)


def _withheld_provider_switch(home: Home, profile: Profile) -> str | None:
    if not (switches := [name for name in _CLAUDES_PROVIDER_SWITCHES if home.environ.get(name) not in (None, "", "0")]):
        return None
    companions = for_profile(home, Known.of(home), profile.name, is_agent=True).inheritance.companions
    return next((name for name in switches if name in companions), None)
