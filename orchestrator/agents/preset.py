"""What a preset is given, and what it returns. No preset passes a flag that bypasses the agent's permission checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# Before the check, kanban_complete commits and merges the work, which takes time too.
_COLLECTING_SECONDS = 600


@dataclass(frozen=True)
class Job:
    """One run of an agent."""

    executable: str
    task_id: str
    profile: str
    workspace: Path
    brief: Path
    # The command that starts `triago mcp`, and the variables that tell it which run it serves. They are written into
    # the agent's MCP settings, because agents do not pass their own environment to a server.
    server: Sequence[str]
    identity: Mapping[str, str]
    # The environment that the agent will have.
    environ: Mapping[str, str]
    check_seconds: int
    checks: Sequence[str] = ()
    model: str | None = None
    budget_usd: float | None = None
    # The id of the conversation to go on with.
    resume: str | None = None
    skills: Sequence[str] = ()
    goal_mode: bool = False
    # The profile's --agent-args.
    extra_args: Sequence[str] = ()

    @property
    def call_seconds(self) -> int:
        """How long the agent must be ready to wait for one MCP call."""
        return self.check_seconds + _COLLECTING_SECONDS

    @property
    def chosen_args(self) -> list[str]:
        return [*option("--model", self.model), *self.extra_args]

    def user_passes(self, *flags: str) -> bool:
        return any(word.partition("=")[0] in flags for word in self.extra_args)


@dataclass(frozen=True)
class Invocation:
    argv: list[str]
    # Whether the brief is sent to the program's standard input.
    reads_brief: bool = True
    environment: dict[str, str] = field(default_factory=dict)


def option(flag: str, value: str | None) -> list[str]:
    return [flag, value] if value else []
