"""plan, decompose and specify."""

import argparse
import sys
from collections import Counter
from dataclasses import replace

from orchestrator.cli.arguments import Verbs, actor, add_model_flag, board_of, text_from
from orchestrator.cli.card_flags import add_card_flags, new_task
from orchestrator.cli.output import counted, say, say_json, warn
from orchestrator.errors import UsageError


def register(verbs: Verbs) -> None:
    plan = verbs.add("plan", _plan, "make a card from an idea, decompose it and print the plan")
    plan.add_argument("idea", help="its first line is the title; - reads standard input")
    plan.add_argument("-y", "--yes", action="store_true", help="do not ask; a risky plan still waits")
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
        parser.add_argument("--include-held", action="store_true", help="with --all: held cards too")
        parser.add_argument("--tenant", metavar="NAME", help="only this tenant's cards")
        parsers.append(parser)
    for parser in parsers:
        parser.add_argument(
            "--author", metavar="NAME", help="recorded on what is written (default: the active profile)"
        )
        parser.add_argument("--preview", action="store_true", help="store a proposal, to approve, revise or reject")
        add_model_flag(parser)


def _plan(args: argparse.Namespace) -> int:
    from orchestrator.board.subtasks import create_as
    from orchestrator.cli.triage_run import report, run_planner
    from orchestrator.llm.endpoint import parse_override
    from orchestrator.triage import lease
    from orchestrator.triage.outcome import Outcome
    from orchestrator.triage.preview import ask_for_preview

    if args.model is not None:
        parse_override(args.model)
    if args.idea == "-" and "-" in (args.body, args.body_file):
        raise UsageError("Only one of the idea and the body can come from standard input.")
    title, _, rest = (text_from("idea", args.idea, None) or "").strip().partition("\n")
    new = new_task(args, title, triage=True, created_by=args.author)
    new = replace(new, body="\n\n".join(filter(None, [rest.lstrip("\n"), new.body])) or None)
    board = board_of(args)
    asks = sys.stdin.isatty() and sys.stdout.isatty() and not (args.yes or args.json or args.preview)
    # The card is saved first, so that no later failure loses the idea.
    with board.write() as store, store.transaction():
        task = create_as(store, actor(), new)
        child_ids = [subtask.id for subtask in store.parts.subtasks(task.id)]
        if task.status == "triage":
            lease.reserve(store, task.id, automatic=bool(actor().task_id))
            if asks or args.preview:
                ask_for_preview(store, task.id, new.created_by)
    if task.status != "triage":
        report(
            board, Outcome("decompose", task.id, True, "already planned under this idempotency key", child_ids), args
        )
        return 0
    try:
        if asks:
            from orchestrator.cli.dialogue import plan_with_user

            return plan_with_user(board, task.id, args)
        return run_planner(board, "decompose", [task.id], args, preview=args.preview)
    finally:
        with board.read() as store:
            saved = store.tasks.find(task.id)
            if saved and saved.status == "triage" and not store.plans.in_state(task.id, "waiting"):
                warn(f"The idea is kept as {task.id}, in triage. To plan it: triago decompose {task.id}")


def _triage(args: argparse.Namespace) -> int:
    from orchestrator.cli.triage_run import refuse, run_planner
    from orchestrator.store.tasks import TaskFilter
    from orchestrator.triage.backoff import reason_to_pass_over

    board = board_of(args)
    with board.read() as store:
        if args.all:
            cards = store.tasks.matching(TaskFilter(status="triage", tenant=args.tenant))
            passed_over = {
                card.id: why for card in cards if (why := reason_to_pass_over(store, card, args.include_held))
            }
            ids = [card.id for card in cards if card.id not in passed_over]
        elif (task := store.tasks.find(args.id)) is None:
            return refuse(board, args.verb, [args.id], "unknown task id", args)
        elif args.tenant not in (None, task.tenant):
            return refuse(board, args.verb, [args.id], f"task is not in tenant '{args.tenant}'", args)
        else:
            ids, passed_over = [task.id], {}
    for why, count in Counter(passed_over.values()).items():
        warn(f"Passed over {counted(count, 'card')} {why}.")
    if ids:
        return run_planner(board, args.verb, ids, args, preview=args.preview, sweep=args.all)
    if args.json:
        say_json({"specified" if args.verb == "specify" else "decomposed": 0, "total": 0}, one_line=True)
    else:
        say("No cards are waiting for a plan.")
    return 0
