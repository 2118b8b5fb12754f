"""How each lane is started. None is given a flag that bypasses its own permission checks."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.dispatch.lanes import COMMAND, Lane
from orchestrator.domain import Task

# -P keeps the workspace, which may hold another prompts.py, off the import path.
PYTHON = (sys.executable, "-P", "-m")
# Linux refuses a longer environment variable.
_MOST_VARIABLE_BYTES = 100_000


@dataclass(frozen=True)
class Invocation:
    argv: list[str]
    # Whether the brief goes to its standard input.
    reads_brief: bool = True
    environment: dict[str, str] = field(default_factory=dict)


def invocation(lane: Lane, task: Task, workspace: Path, brief: Path, identity: dict[str, str]) -> Invocation:
    """`identity` holds the variables that tell `triago mcp` whose server it is: agents do not pass theirs on."""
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
            *["-Q"] * bool(task.goal_mode),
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
