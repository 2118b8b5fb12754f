"""Calls Triago, and puts such calls in the place of Hermes's functions."""

import json
import os
import subprocess
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

GATEWAY = "orchestrator.hermes.gateway"

_SETTINGS = Path(__file__).with_name("triago.json")
_settings = json.loads(_SETTINGS.read_bytes())
PYTHON = Path(_settings["python"])
PLUGIN_LOCK = Path(_settings["plugin_lock"])


class NoAnswer(Exception):
    pass


def is_attached() -> bool:
    """A Hermes that outlives `triago detach` goes back to its own functions."""
    return _SETTINGS.exists()


def command(module: str, *words: str) -> list[str]:
    return [str(PYTHON), "-P", "-m", module, *words]


def environment() -> dict[str, str]:
    """Hermes may have chosen the profile and the board for this request alone."""
    profile = import_module("hermes_constants").get_hermes_home()
    # Spelt as a profile's folder, the default one is not taken for "whichever is active".
    home = profile if profile.parent.name == "profiles" else profile / "profiles" / "default"
    board = import_module("hermes_cli.kanban_db").get_current_board()
    return {**os.environ, "HERMES_HOME": str(home), "HERMES_KANBAN_BOARD": board}


def triago(*words: str, given: object = None, module: str = "orchestrator") -> str:
    """The last line that it prints."""
    try:
        done = subprocess.run(
            command(module, *words), input=json.dumps(given).encode(), env=environment(), capture_output=True
        )
    except (OSError, ValueError) as error:
        raise NoAnswer(f"Triago could not be started: {error}") from None
    if not done.stdout.strip():
        raise NoAnswer(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "Triago gave no answer")
    return done.stdout.decode().strip().rpartition("\n")[2]


def find(path: str) -> Any:
    """`module:name`, where the name may have dots. None if this Hermes has no such thing."""
    module, _, names = path.partition(":")
    try:
        found: Any = import_module(module)
    except ImportError:
        return None
    for name in filter(None, names.split(".")):
        found = getattr(found, name, None)
    return found


def replace(path: str, ours: Callable[..., Any]) -> list[str]:
    """`ours` is given Hermes's function, and then its arguments. Returns the path if it is not there."""
    theirs = find(path)
    if not callable(theirs):
        return [path]
    # Hermes may load its plugins twice.
    theirs = getattr(theirs, "hermess_own", theirs)

    def either(*args: Any, **options: Any) -> Any:
        return ours(theirs, *args, **options) if is_attached() else theirs(*args, **options)

    either.hermess_own = theirs  # type: ignore[attr-defined]
    module, _, names = path.partition(":")
    owner, _, name = names.rpartition(".")
    setattr(find(f"{module}:{owner}"), name, either)
    return []
