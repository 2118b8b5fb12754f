"""A worker that submits a task's last report again, so that Triago commits the work and runs the check.

The dispatcher starts it when a completion bypassed those steps, as one by a Hermes worker can.
"""

import sys

from orchestrator.board.board import Board
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import Actor
from orchestrator.home import Home
from orchestrator.operations.completing import repeat_report

if __name__ == "__main__":
    try:
        board = Board.locate(Home.locate())
        repeat_report(board, Actor.of(board.home.environ))
    except TriagoError as error:
        sys.exit(f"triago: {error}")
