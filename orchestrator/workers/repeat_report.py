"""The worker for a task whose completion bypassed its check or its commit. It gives the same report again."""

import sys

from orchestrator.board.board import Board
from orchestrator.domain import Actor
from orchestrator.errors import TriagoError
from orchestrator.home import Home
from orchestrator.operations.completing import repeat_report

if __name__ == "__main__":
    try:
        board = Board.locate(Home.locate())
        repeat_report(board, Actor.of(board.home.environ))
    except TriagoError as error:
        sys.exit(f"triago: {error}")
