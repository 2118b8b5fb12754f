"""`triago plan` on a terminal: shows the plan, and asks whether to run, reject, edit or revise it."""

import argparse

from orchestrator.board.board import Board
from orchestrator.cli.arguments import actor
from orchestrator.cli.output import ask, say, warn
from orchestrator.cli.plan_view import next_steps
from orchestrator.cli.planning import run_planner
from orchestrator.cli.steering import approve_and_report, ask_again, edit_proposal
from orchestrator.domain.plan import PlanState, StoredPlan
from orchestrator.domain.problem import InvalidInput
from orchestrator.operations import steering, tasks
from orchestrator.operations.planning import PlanRequest


def plan_with_user(board: Board, task_id: str, request: PlanRequest, args: argparse.Namespace) -> int:
    displayed: list[StoredPlan] = []
    answered = None
    while run_planner(board, [task_id], request, args, displayed=displayed):
        with board.read() as store:
            asked = store.plans.in_state(task_id, PlanState.ASKED)
        if not (asked and asked != answered and (answer := ask("Your answer (or nothing, for later): "))):
            return 1
        tasks.comment(board, actor(), task_id, answer)
        answered = asked
    while True:
        stored = displayed[-1]
        choice = ask("Run this plan? [y]es, [n]o, [e]dit, [r]evise, or nothing to decide later: ").lower()
        if choice in ("y", "yes"):
            approve_and_report(board, task_id, stored.revision, args)
            return 0
        if choice in ("n", "no"):
            steering.reject(board, actor(), task_id, stored.revision)
            say("Rejected. The card is held.")
            return 0
        if choice in ("e", "edit", "r", "revise"):
            _change(board, displayed, args, in_editor=choice.startswith("e"))
        elif not choice:
            say(next_steps(stored))
            return 0


def _change(board: Board, displayed: list[StoredPlan], args: argparse.Namespace, *, in_editor: bool) -> None:
    stored = displayed[-1]
    try:
        if in_editor:
            edit_proposal(board, stored, args, displayed=displayed)
        elif feedback := ask("What should change? "):
            ask_again(board, stored.task_id, feedback, args, displayed=displayed)
    except InvalidInput as error:
        warn(f"triago: {error}")
