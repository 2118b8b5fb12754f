"""The dashboard's buttons and the gateway's auto-decompose."""

import json
import logging
from types import SimpleNamespace
from typing import Any

from .forwarding import GATEWAY, NoAnswer, find, replace, triago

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


def take_over() -> None:
    for path, ours in _ESSENTIAL.items():
        replace(path, ours)
    replace("hermes_cli.profile_describer:describe_profile", _describe)
