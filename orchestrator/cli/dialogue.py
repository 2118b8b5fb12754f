"""Planning at a terminal: printing what became of each card, and asking whether to run, reject or change a plan."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import actor
from orchestrator.cli.output import ProgressLine, ask, named, say, say_card, say_json, spent, warn
from orchestrator.domain.plan import PlanState, StoredPlan
from orchestrator.domain.problem import InvalidInput, Problem, TriagoError, UsageError
from prompts.overrides import HomeFileError

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.operations.planning import Outcome, PlanRequest


def plan_with_user(board: "Board", task_id: str, request: "PlanRequest", args: argparse.Namespace) -> int:
    from orchestrator.cli.plan_view import next_steps
    from orchestrator.operations import steering, tasks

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
            report(board, steering.approve(board, actor(), task_id, stored.revision), args)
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


def _change(board: "Board", displayed: list[StoredPlan], args: argparse.Namespace, *, in_editor: bool) -> None:
    stored = displayed[-1]
    try:
        if in_editor:
            edit_proposal(board, stored, args, displayed=displayed)
        elif feedback := ask("What should change? "):
            ask_again(board, stored.task_id, feedback, args, displayed=displayed)
    except InvalidInput as error:
        warn(f"triago: {error}")


def run_planner(
    board: "Board",
    ids: list[str],
    request: "PlanRequest",
    args: argparse.Namespace,
    *,
    briefly: bool = False,
    displayed: list[StoredPlan] | None = None,
) -> int:
    """Plans the cards with a progress line, prints each outcome as it comes, and returns the exit status."""
    from orchestrator.operations.planning import Outcome, plan_each

    def print_outcome(outcome: Outcome) -> None:
        with progress.finishing_one():
            report(board, outcome, args, briefly=briefly, displayed=displayed)

    try:
        with ProgressLine(len(ids)) as progress:
            outcomes = plan_each(board, actor(), ids, request, progress, on_outcome=print_outcome)
    except (TriagoError, HomeFileError) as error:
        if isinstance(error, UsageError) or not args.json:
            raise
        # A script that reads JSON expects a line for each card.
        for task_id in ids:
            report(board, Outcome(request.verb, task_id, False, str(error)), args)
        return 1
    failed = sum(not outcome.ok for outcome in outcomes)
    if not args.json:
        if briefly:
            say(f"{len(ids) - failed} of {len(ids)} done" + (f", {failed} failed." if failed else "."))
        if calls := [call for outcome in outcomes for call in outcome.calls]:
            say(f"{spent(calls)}.")
    return 1 if failed else 0


def report(
    board: "Board",
    outcome: "Outcome",
    args: argparse.Namespace,
    *,
    briefly: bool = False,
    displayed: list[StoredPlan] | None = None,
) -> None:
    """Prints what became of one card.

    A caller that will ask the user about a proposal passes a list as `displayed`. The printed proposal is appended to
    that list, so that the user approves exactly the revision that they saw.
    """
    from orchestrator.board.details import detail
    from orchestrator.cli.plan_view import headline, next_steps, planned, proposal

    if not outcome.ok:
        if args.json:
            say_json(outcome.json(), one_line=True)
        else:
            problem = Problem("", outcome.reason, outcome.error.problem.remedies if outcome.error else ())
            warn(f"triago: cannot {outcome.verb} {outcome.task_id}: {problem}")
        return
    with board.read() as store:
        card, changes = detail(store, outcome.task_id), None
        if outcome.proposal:
            from orchestrator.views.card import changes as changes_in

            changes = changes_in(store, outcome.proposal)
    notes = [f"Note: {note}" for note in outcome.notes]
    if args.json:
        say_json(outcome.json() | ({} if changes is None else {"changes": changes}), one_line=True)
    elif briefly:
        say("\n".join([f"{named(card.task)}: {outcome.reason}", *notes]))
    elif outcome.proposal:
        say_card(f"{headline(card.task)}\n{proposal(outcome.proposal)}\n")
        if card.similar_plans:
            say(f"{card.similar_plans}\n")
        if changes is not None:
            say("\n".join(["What changes:", *(changes or ["nothing"]), ""]))
        if displayed is None:
            say(next_steps(outcome.proposal))
        else:
            displayed.append(outcome.proposal)
    else:
        say_card("\n".join([planned(card, fanned_out=bool(card.steps)), *notes, ""]))


def ask_again(
    board: "Board", task_id: str, feedback: str, args: argparse.Namespace, displayed: list[StoredPlan] | None = None
) -> int:
    from orchestrator.operations.planning import revision_request

    request = replace(revision_request(board, actor(), task_id, feedback), model=args.model, author=args.author)
    return run_planner(board, [task_id], request, args, displayed=displayed)


def edit_proposal(
    board: "Board", stored: StoredPlan, args: argparse.Namespace, displayed: list[StoredPlan] | None = None
) -> None:
    from orchestrator.cli.plan_file import edited
    from orchestrator.operations.planning import waiting_outcome
    from orchestrator.operations.steering import write_plan

    own = edited(stored, lambda document: write_plan(board, actor(), stored.task_id, document, stored.revision))
    report(board, waiting_outcome(own or stored), args, displayed=displayed)
