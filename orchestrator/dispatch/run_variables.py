"""Hands the secrets that a worker inherited on to Triago's own processes in that run.

Agents start an MCP server, and some start their shell, without their own environment. Such a process still has to mask
those secrets in the worker's report, and to pass them to the task's check.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.domain.task import Actor
from orchestrator.home import Home

_FILE = "variables.json"


def save(run_folder: Path, variables: Mapping[str, str]) -> None:
    if variables:
        (run_folder / _FILE).touch(mode=0o600)
        (run_folder / _FILE).write_text(json.dumps(variables))


def home_of_run(board: Board, actor: Actor) -> Home:
    """The board's home, with the variables that were saved for the actor's run."""
    if not (actor.task_id and actor.run_id and actor.run_id.isdecimal()):
        return board.home
    try:
        saved = json.loads((board.run_folder(actor.task_id, int(actor.run_id)) / _FILE).read_bytes())
    except FileNotFoundError:
        return board.home
    return replace(board.home, environ={**saved, **board.home.environ})
