"""The state of each kind of slow work that is done for a project: when it is due, and whether it keeps failing.

All hosts share it. It is kept beside the board, so that a poll which finds nothing wakes no dispatcher.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from orchestrator.board.board import Board
from orchestrator.domain.records import frozen

# One failure is soon over, as a rule.
_LASTING_FAILURES = 3


@frozen
class PollState:
    due_at: float = 0
    # How many attempts in a row have failed, since when, and why the last did.
    failures: int = 0
    failing_since: float = 0
    problem: str = ""
    # Whether the problem may pass by itself.
    is_passing: bool = False


def states(board: Board) -> dict[str, PollState]:
    # Without the record, every poll is due.
    with suppress(ValueError, TypeError, AttributeError):
        return {name: PollState(**one) for name, one in json.loads(board.backend.read(_file(board)) or b"{}").items()}
    return {}


def record(board: Board, name: str, state: PollState) -> None:
    with _locked(board, "state", 5):
        known = states(board) | {name: state}
        board.backend.write(_file(board), json.dumps({key: asdict(one) for key, one in known.items()}))


def forget(board: Board) -> None:
    """After a change to the project, which may have mended a poll or ended it."""
    if states(board):
        board.backend.write(_file(board), "{}")


@contextmanager
def turn_at(board: Board, name: str, wait: float) -> Iterator[bool]:
    """One process at a time does a poll's work, on any host. Yields False if another was still at it."""
    with _locked(board, "".join(filter(str.isalnum, name)), wait) as is_ours:
        yield is_ours


def lasting_failures(board: Board) -> list[str]:
    return [
        f"{name} for {board.slug} has failed since {time.strftime('%Y-%m-%d %H:%M', time.localtime(one.failing_since))}"
        f": {one.problem}"
        for name, one in states(board).items()
        if one.failures >= (_LASTING_FAILURES if one.is_passing else 1)
    ]


def _file(board: Board) -> Path:
    return board.home.state_folder / f"polls-{board.slug}.json"


@contextmanager
def _locked(board: Board, name: str, wait: float) -> Iterator[bool]:
    with board.backend.locked(board.home.state_folder / f"polls-{board.slug}.{name}.lock", wait=wait) as is_ours:
        yield is_ours
