"""Puts a report through the commit and the checks, which a completion by Hermes's own code would bypass.

Given a task's id, it reads a Hermes worker's report from standard input, before Hermes handles that. Given none, it is
the worker that the dispatcher starts to submit a task's last report again.
"""

import json
import sys

from orchestrator.board.board import Board
from orchestrator.board.completion import Report
from orchestrator.domain.problem import TriagoError
from orchestrator.domain.task import Actor
from orchestrator.home import Home
from orchestrator.operations.completing import complete_before_hermes, repeat_report
from prompts import overrides
from prompts.overrides import HomeFileError


def _answer_to_hermes(board: Board, task_id: str, report: Report) -> dict[str, object]:
    """`taken` in the answer means that Hermes must not go on."""
    try:
        return {"taken": complete_before_hermes(board, Actor.of(board.home.environ), task_id, report)}
    except (TriagoError, HomeFileError, OSError) as error:
        return {"refusal": str(error)}


if __name__ == "__main__":
    try:
        board = Board.locate(Home.locate())
        overrides.use(board.home.prompt_overrides)
        if sys.argv[1:]:
            print(json.dumps(_answer_to_hermes(board, sys.argv[1], Report(**json.load(sys.stdin)))))
        else:
            repeat_report(board, Actor.of(board.home.environ))
    except (TriagoError, HomeFileError) as error:
        sys.exit(f"triago: {error}")
