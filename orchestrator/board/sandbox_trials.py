"""The record of whether a project's set-up and check work in the sandbox. `runs/trying.py` finds that out.

It describes one machine's settings, so it is kept beside the board, and no export carries it.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple, field
from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.domain.digests import digest_of
from orchestrator.domain.landing import Project
from orchestrator.domain.problem import ConfigError, Problem
from orchestrator.domain.records import frozen
from orchestrator.home import Home


@frozen
class Trial:
    host: str
    # An outsider's card has less network, so its check is tried apart.
    is_for_outsiders: bool
    commands: list[str]
    # What `settings_digest` gave on that host. The trial holds until this or the commands change.
    settings: str
    # Set if the commands pass only outside the sandbox.
    refusal: Problem | None = None
    # Who waits for a refusal: the sandboxed profiles, and other tasks that were found to hold sandboxed work.
    profiles: list[str] = field(default_factory=list)
    task_ids: list[str] = field(default_factory=list)


def commands_of(project: Project) -> list[str]:
    return [project.setup, project.check]


def settings_digest(home: Home) -> str:
    """Changes with anything that decides what is sandboxed on this host, and how."""
    from orchestrator import config

    profiles = [(one.name, one.agent, bool(one.command), one.sandbox) for one in home.roster.all()]
    facts: list[object] = [[one for one in profiles if any(one[1:])]]
    with suppress(ConfigError):
        facts.append(config.sandbox_of(home).model_dump())
    return digest_of(json.dumps(facts))[:16]


def read(board: Board) -> list[Trial]:
    try:
        return [
            Trial(host, is_for_outsiders, commands, settings, refusal and Problem.stored(refusal), *waiting)
            for host, is_for_outsiders, commands, settings, refusal, *waiting in json.loads(
                board.backend.read(_file(board)) or b"[]"
            )
        ]
    except (TypeError, ValueError):
        # The next run tries the commands again.
        return []


def put(board: Board, trial: Trial) -> None:
    place = (trial.host, trial.is_for_outsiders)
    _write(board, [*(one for one in read(board) if (one.host, one.is_for_outsiders) != place), trial])


def forget_refusals(board: Board) -> None:
    trials = read(board)
    if any(one.refusal for one in trials):
        _write(board, (one for one in trials if not one.refusal))


def _write(board: Board, trials: Iterable[Trial]) -> None:
    board.backend.write(_file(board), json.dumps(list(map(astuple, trials))))


def _file(board: Board) -> Path:
    return board.home.state_folder / f"sandbox-trials-{board.slug}.json"
