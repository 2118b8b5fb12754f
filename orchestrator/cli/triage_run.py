"""Runs the planner on some cards with progress, and prints what became of each."""

import argparse
from dataclasses import replace

from orchestrator.board.board import Board
from orchestrator.board.views import detail
from orchestrator.cli.arguments import actor
from orchestrator.cli.output import say, say_json, warn
from orchestrator.cli.plan_view import headline, named, planned, spent
from orchestrator.cli.progress import Ticker
from orchestrator.cli.proposal_view import next_steps, proposal
from orchestrator.domain import StoredPlan
from orchestrator.errors import TriagoError, UsageError
from orchestrator.triage import lease
from orchestrator.triage.outcome import Outcome, Verb
from prompts.overrides import HomeFileError


def run_planner(
    board: Board,
    verb: Verb,
    ids: list[str],
    args: argparse.Namespace,
    *,
    preview: bool = False,
    sweep: bool = False,
    feedback: str = "",
    shown: list[StoredPlan] | None = None,
) -> int:
    by_worker = bool(actor().task_id)
    with lease.reserved(board, [] if sweep or by_worker else ids, lease.overrides_automation(verb, preview)):
        from orchestrator import config
        from orchestrator.triage import allowance
        from orchestrator.triage.models import connect, side_by_side
        from orchestrator.triage.planner import SLOT_OF, Planner

        try:
            settings = config.load(board.home)
            connection = connect(board.home, settings, SLOT_OF[verb], args.model)
            if by_worker:
                allowance.check_agent_may_ask(board.home, settings.kanban, connection.endpoint)
            planner = Planner.of(board, settings, verb, connection, args.author, automatic=by_worker)
            planner = replace(planner, preview=preview, feedback=feedback)
        except (TriagoError, HomeFileError) as error:
            if isinstance(error, UsageError) or not args.json:
                raise
            return refuse(board, verb, ids, str(error), args)
        outcomes = []
        with connection, Ticker(len(ids)) as ticker:
            for outcome in side_by_side(connection, lambda task_id: planner.plan(task_id, ticker), ids):
                outcomes.append(outcome)
                with ticker.finishing_one():
                    report(board, outcome, args, briefly=sweep, shown=shown)
    failed = sum(not outcome.ok for outcome in outcomes)
    if not args.json:
        if sweep:
            say(f"{len(ids) - failed} of {len(ids)} done" + (f", {failed} failed." if failed else "."))
        if calls := [call for outcome in outcomes for call in outcome.calls]:
            say(f"{spent(calls)}.")
    return 1 if failed else 0


def refuse(board: Board, verb: Verb, ids: list[str], reason: str, args: argparse.Namespace) -> int:
    for task_id in ids:
        report(board, Outcome(verb, task_id, False, reason), args)
    return 1


def report(
    board: Board,
    outcome: Outcome,
    args: argparse.Namespace,
    *,
    briefly: bool = False,
    shown: list[StoredPlan] | None = None,
) -> None:
    """A caller that will ask about a proposal passes `shown`, to learn exactly which one was printed."""
    if not (outcome.ok or args.json):
        warn(f"triago: cannot {outcome.verb} {outcome.task_id}: {outcome.reason}")
        return
    if not outcome.ok:
        say_json(outcome.json(), one_line=True)
        return
    with board.read() as store:
        card, changes = detail(store, outcome.task_id), None
        if outcome.proposal:
            from orchestrator.triage.proposals import changes as changes_in

            changes = changes_in(store, outcome.proposal)
    if args.json:
        say_json(outcome.json() | ({} if changes is None else {"changes": changes}), one_line=True)
    elif briefly:
        say("\n".join([f"{named(card.task)}: {outcome.reason}", *(f"Note: {note}" for note in outcome.notes)]))
    elif outcome.proposal:
        say(f"{headline(card.task)}\n{proposal(outcome.proposal)}\n")
        if changes is not None:
            say("\n".join(["What changes:", *(changes or ["nothing"]), ""]))
        if shown is None:
            say(next_steps(outcome.proposal))
        else:
            shown.append(outcome.proposal)
    else:
        say("\n".join([planned(card, fanned_out=bool(card.steps)), *(f"Note: {note}" for note in outcome.notes), ""]))
