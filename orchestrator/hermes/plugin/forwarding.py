"""Calls Triago, and puts such calls in the place of Hermes's functions for planning and for completing a task."""

import json
import logging
import os
import subprocess
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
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


# The dashboard's buttons and the gateway's auto-decompose.

# How the gateway signs its own requests.
_AUTOMATION = "auto-decomposer"


def _outcome(blank: dict[str, Any], *words: str, module: str = "orchestrator") -> SimpleNamespace:
    try:
        told = json.loads(triago(*words, module=module))
    except (NoAnswer, ValueError) as error:
        told = {"ok": False, "reason": str(error)}
    if told.get("proposal"):
        # The dashboard shows a reason only for a failure, and would call this card planned.
        told |= {"ok": False, "reason": f"{told['reason']}. To read it: triago show {told['task_id']}"}
    return SimpleNamespace(**blank | told)


def _plan(verb: str, task_id: str, author: str | None) -> SimpleNamespace:
    blank = {"task_id": task_id, "fanout": False, "child_ids": None, "new_title": None}
    if author == _AUTOMATION and verb == "decompose":
        return _outcome(blank, "attempt", task_id, module=GATEWAY)
    return _outcome(blank, verb, "--json", *([f"--author={author}"] if author else []), "--", task_id)


def _decompose(_: object, task_id: str, *, author: str | None = None, **__: object) -> SimpleNamespace:
    return _plan("decompose", task_id, author)


def _specify(_: object, task_id: str, *, author: str | None = None, **__: object) -> SimpleNamespace:
    return _plan("specify", task_id, author)


def _due(_: object, **__: object) -> list[str]:
    """The gateway tries the first few of these, so held and parked cards must not be among them."""
    try:
        return list(json.loads(triago("due", module=GATEWAY)))
    except NoAnswer as error:
        logging.getLogger(__name__).warning("auto-decompose waits: %s", error)
        return []


def _describe(_: object, profile_name: str, *, overwrite: bool = False, **__: object) -> SimpleNamespace:
    words = ["profile", "describe", "--auto", "--json", *["--overwrite"] * overwrite, "--", profile_name]
    return _outcome({"profile_name": profile_name, "description": None}, *words)


_ESSENTIAL: dict[str, Any] = {
    "hermes_cli.kanban_decompose:decompose_task": _decompose,
    "hermes_cli.kanban_decompose:list_triage_ids": _due,
    "hermes_cli.kanban_specify:specify_task": _specify,
}


def lacking() -> list[str]:
    needed = [*_ESSENTIAL, "hermes_cli.kanban_db:get_current_board", "hermes_constants:get_hermes_home"]
    return [path for path in needed if not callable(find(path))]


def take_over_planning() -> None:
    for path, ours in _ESSENTIAL.items():
        replace(path, ours)
    replace("hermes_cli.profile_describer:describe_profile", _describe)


def _complete(theirs: Callable[..., bool], connection: object, task_id: str, **options: Any) -> bool:
    """Triago takes a worker's completion over if a check or a failing verdict stands in its way."""
    if task_id != os.environ.get("HERMES_KANBAN_TASK"):
        return theirs(connection, task_id, **options)
    report = {name: options[name] for name in ("result", "summary", "metadata", "created_cards") if options.get(name)}
    try:
        told = json.loads(triago("complete", task_id, given=report, module=GATEWAY))
    except NoAnswer as error:
        # A broken Triago must not stop all of Hermes's work.
        logging.getLogger(__name__).warning("%s is completed without Triago's checks: %s", task_id, error)
        told = {}
    if told.get("refusal"):
        # Hermes shows this kind of error to the worker.
        raise ValueError(told["refusal"])
    return bool(told.get("taken")) or theirs(connection, task_id, **options)


def take_over_completion() -> list[str]:
    return replace("hermes_cli.kanban_db:complete_task", _complete)
