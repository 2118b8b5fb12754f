"""The agent programs by name. Each has a module here, whose `PROGRAM` says all that Triago knows of it.

Every command imports this file, so a program's module is loaded only when it is asked for. Every run's log writer
loads one, so at import they use only the standard library.
"""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.domain.problem import Remedy

if TYPE_CHECKING:
    from orchestrator.agents.programs import Planner, Program

NAMES = ("claude", "codex", "opencode", "gemini", "hermes")
# The program whose home and config Triago shares. It runs the profiles that name no agent, and signs in to the
# providers that Triago cannot.
HOST = "hermes"
# A profile's own executable is a program too, and a bare model is not.
COMMAND, MODEL = "command", "model"
# Written `acp:COMMAND`: any program that speaks the Agent Client Protocol.
ACP = "acp"
PROGRAMS, CHOICES = (*NAMES, ACP, COMMAND), (*NAMES, MODEL, f"{ACP}:COMMAND")
# The exit status with which a worker says that its model or key cannot be used.
PROVIDER_IS_UNUSABLE = 78
# The type of a log's record of what Triago said to the agent after its brief.
SAID = "triago.message"


def named(name: str) -> "Program":
    """`name` is one of PROGRAMS."""
    program: Program = import_module(f"{__name__}.{name}").PROGRAM
    return program


def in_lane(lane: str) -> "Program | None":
    """Also takes a profile's `agent`. None if the worker is Triago's own code, or was started by another dispatcher."""
    return named(name) if (name := lane.partition(":")[0]) in PROGRAMS else None


def planner(name: str) -> "Planner | None":
    return named(name).planner if name in NAMES else None


def planners() -> list[str]:
    return [name for name in NAMES if planner(name)]


def executable(name: str, environ: Mapping[str, str], command: str = "") -> str | None:
    """The path is absolute, because the program runs in another folder. `command` is by default the program's name."""
    found = named(name).find(command or name, environ)
    return found and str(Path(found).absolute())


def offer_logins(environ: Mapping[str, str]) -> tuple[Remedy, ...]:
    """Offers the programs on PATH as the planner, if there are any. None of them is run."""
    if not (found := [name for name in planners() if executable(name, environ)]):
        return ()
    purpose = f"To plan with a login that you already have ({' or '.join(found)})"
    return (Remedy("config set", rest=f"kanban.default_planner {found[0]}", purpose=purpose),)
