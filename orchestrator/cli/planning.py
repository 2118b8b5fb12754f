"""plan, decompose and specify."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, add_model_flag, board_of, text_from
from orchestrator.cli.card_flags import add_card_flags, new_task
from orchestrator.cli.output import say, say_json, warn
from orchestrator.errors import TriagoError, UsageError
from profiles.profile import ProfileError

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.triage.outcome import Outcome, Verb


def register(verbs: Verbs) -> None:
    plan = verbs.add("plan", _plan, "make a card from an idea, decompose it and print the plan")
    plan.add_argument("idea", help="its first line is the title; - reads standard input")
    add_card_flags(plan)
    parsers = [plan]
    for verb, summary in (
        ("decompose", "split a triage card into routed tasks"),
        ("specify", "rewrite a triage card as one task's spec"),
    ):
        parser = verbs.add(verb, _triage, summary)
        parser.set_defaults(verb=verb)
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument("id", nargs="?", metavar="ID")
        which.add_argument("--all", action="store_true", help="every card in triage, up to 8 at once")
        parser.add_argument("--tenant", metavar="NAME", help="only this tenant's cards")
        parsers.append(parser)
    for parser in parsers:
        parser.add_argument(
            "--author", metavar="NAME", help="recorded on what is written (default: the active profile)"
        )
        add_model_flag(parser)


def _plan(args: argparse.Namespace) -> int:
    from orchestrator.board.create import create
    from orchestrator.llm.resolve import parse_override
    from orchestrator.triage import lease
    from orchestrator.triage.outcome import Outcome

    if args.model is not None:
        parse_override(args.model)
    if args.idea == "-" and "-" in (args.body, args.body_file):
        raise UsageError("Only one of the idea and the body can come from standard input.")
    title, _, rest = (text_from("idea", args.idea, None) or "").strip().partition("\n")
    new = new_task(args, title, triage=True, created_by=args.author)
    new = replace(new, body="\n\n".join(filter(None, [rest.lstrip("\n"), new.body])) or None)
    board = board_of(args)
    # The card is saved first, so that no later failure loses the idea.
    with board.write() as store, store.transaction():
        task = create(store, new)
        if task.status != "triage":
            child_ids = [subtask.id for subtask in store.parts.subtasks(task.id)]
            earlier = Outcome("decompose", task.id, True, "already planned under this idempotency key", child_ids)
        else:
            earlier = None
            lease.reserve(store, task.id)
    if earlier:
        _report(board, earlier, args, briefly=False)
        return 0
    try:
        return _run(board, "decompose", [task.id], args, sweep=False)
    finally:
        with board.write() as store, store.transaction():
            store.leases.release(task.id, lease.RESERVED)
            if (saved := store.tasks.find(task.id)) and saved.status == "triage":
                warn(f"The idea is kept as {task.id}, in triage. To try again: triago decompose {task.id}")


def _triage(args: argparse.Namespace) -> int:
    from orchestrator.store.tasks import TaskFilter

    board = board_of(args)
    with board.read() as store:
        if args.all:
            ids = [task.id for task in store.tasks.matching(TaskFilter(status="triage", tenant=args.tenant))]
        elif (task := store.tasks.find(args.id)) and args.tenant not in (None, task.tenant):
            return _refuse(args.verb, [args.id], f"task is not in tenant '{args.tenant}'", args)
        elif task is None:
            return _refuse(args.verb, [args.id], "unknown task id", args)
        else:
            ids = [task.id]
    if ids:
        return _run(board, args.verb, ids, args, sweep=args.all)
    if args.json:
        say_json({"specified" if args.verb == "specify" else "decomposed": 0, "total": 0}, one_line=True)
    else:
        say("No cards are in triage.")
    return 0


def _run(board: "Board", verb: "Verb", ids: list[str], args: argparse.Namespace, *, sweep: bool) -> int:
    from orchestrator import config
    from orchestrator.cli.plan_view import spent
    from orchestrator.cli.progress import Ticker
    from orchestrator.triage.models import connect, side_by_side
    from orchestrator.triage.planner import SLOT_OF, Planner

    try:
        settings = config.load(board.home)
        connection = connect(board.home, settings, SLOT_OF[verb], args.model)
        planner = Planner.of(board, settings, verb, connection, args.author)
    except (TriagoError, ProfileError) as error:
        if isinstance(error, UsageError) or not args.json:
            raise
        return _refuse(verb, ids, str(error), args)
    outcomes = []
    with connection, Ticker(len(ids)) as ticker:
        for outcome in side_by_side(connection, lambda task_id: planner.plan(task_id, ticker), ids):
            outcomes.append(outcome)
            with ticker.finishing_one():
                _report(board, outcome, args, briefly=sweep)
    failed = sum(not outcome.ok for outcome in outcomes)
    if not args.json:
        if sweep:
            say(f"{len(ids) - failed} of {len(ids)} done" + (f", {failed} failed." if failed else "."))
        if calls := [call for outcome in outcomes for call in outcome.calls]:
            say(f"{spent(calls)}.")
    return 1 if failed else 0


def _refuse(verb: "Verb", ids: list[str], reason: str, args: argparse.Namespace) -> int:
    from orchestrator.triage.outcome import Outcome

    for task_id in ids:
        _report(board_of(args), Outcome(verb, task_id, False, reason), args, briefly=True)
    return 1


def _report(board: "Board", outcome: "Outcome", args: argparse.Namespace, *, briefly: bool) -> None:
    from orchestrator.board.views import detail
    from orchestrator.cli.plan_view import named, planned

    if args.json:
        say_json(outcome.json(), one_line=True)
    elif not outcome.ok:
        warn(f"triago: cannot {outcome.verb} {outcome.task_id}: {outcome.reason}")
    else:
        with board.read() as store:
            card = detail(store, outcome.task_id)
        say(f"{named(card.task)}: {outcome.reason}" if briefly else planned(card, fanned_out=bool(outcome.child_ids)))
        for note in outcome.notes:
            say(f"Note: {note}")
        if not briefly:
            say()
