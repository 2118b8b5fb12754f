"""The agent programs by name."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.agents import claude, codex, hermes, opencode
from orchestrator.agents.command import CommandReader
from orchestrator.agents.preset import Invocation, Job
from orchestrator.agents.reading import Reader

PRESETS: dict[str, Callable[[Job], Invocation]] = {
    "claude": claude.invocation,
    "codex": codex.invocation,
    "hermes": hermes.invocation,
    "opencode": opencode.invocation,
}
_READERS: dict[str, type[Reader]] = {
    "claude": claude.ClaudeReader,
    "codex": codex.CodexReader,
    "hermes": hermes.HermesReader,
    "opencode": opencode.OpenCodeReader,
}


def start_of_run(lane: str, environ: Mapping[str, str], workspace: Path, resume: str | None = None) -> dict[str, Any]:
    """Call this before the agent starts, with the environment that it will have. The result is JSON, with no secret.

    It says where the agent keeps its conversations, and what the one to resume has used so far.
    """
    return _READERS.get(lane, CommandReader).start_of_run(environ, str(workspace), resume)


def reader_for(lane: str, start: Mapping[str, Any] | None = None) -> Reader:
    """A reader for one run. Without `start`, it knows only the output, and takes the conversation to be new."""
    return _READERS.get(lane, CommandReader)(start)
