"""The verbs that review and change a plan: approve, reject, revise, replan, undo, history and graph."""

import argparse
from dataclasses import asdict
from textwrap import indent
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import (
    Printout,
    Verbs,
    actor,
    add_model_flag,
    at_least,
    board_of,
    for_each_task,
    say_result,
    text_from,
)
from orchestrator.cli.backlog import decided_lines
from orchestrator.cli.output import moment, named, say, say_json, table
from orchestrator.cli.planning import Terminal
from orchestrator.domain.problem import Conflict, InvalidInput, UnknownTask, UsageError
from orchestrator.limits import check_filled

if TYPE_CHECKING:
    from orchestrator.board.board import Board


def register(verbs: Verbs) -> None:
    approve = verbs.add("approve", _approve, "commit each card's proposal exactly as it stands")
    approve.add_argument("ids", metavar="ID", nargs="+")
    reject = verbs.add_for_task("reject", _reject, "drop a card's proposal, and hold the card")
    revise = verbs.add_for_task("revise", _revise, "change a proposal, with the model's help or by hand")
    replan = verbs.add_for_task("replan", _replan, "propose a change to the unfinished part of a root's plan")
    undo = verbs.add("undo", _undo, "take back a card's plan and hold it, or your decision on its assessment")
    history = verbs.add_for_task("history", _history, "list a card's plans, and the text that each replaced")
    graph = verbs.add_for_task("graph", _graph, "draw a plan, with live status and the critical path")
    for parser in (approve, reject):
        parser.add_argument(
            "--revision", metavar="N", type=at_least(1), help="refuse unless the proposal is still this one"
        )
    how = revise.add_mutually_exclusive_group(required=True)
    how.add_argument("feedback", nargs="?", help="what to change; - reads standard input")
    how.add_argument("--edit", action="store_true", help="open it in $VISUAL or $EDITOR")
    how.add_argument("--file", metavar="PATH", help="your own plan, as YAML or JSON; - reads standard input")
    how.add_argument(
        "--revision",
        metavar="N",
        type=at_least(1),
        help="propose this one again, with no request, even if the card has changed",
    )
    replan.add_argument("feedback", nargs="?", help="what you want changed")
    for parser in (revise, replan):
        parser.add_argument("--author", metavar="NAME", help="recorded on what is written")
        add_model_flag(parser)
    undo.add_argument("ids", metavar="ID", nargs="+")
    undo.add_argument("--force", action="store_true", help="although work has started, or the text was edited since")
    history.add_argument("--revision", metavar="N", type=at_least(1), help="print this one in full")
    history.add_argument(
        "--yaml", action="store_true", help="print it, or the last, in the form that `revise --file` reads"
    )
    graph.add_argument("--format", choices=["text", "mermaid", "dot"], default="text")


def _approve(args: argparse.Namespace) -> int:
    from orchestrator.operations.planning import Outcome
    from orchestrator.operations.steering import approve

    ids, status = list(dict.fromkeys(args.ids)), 0
    if args.revision and len(ids) > 1:
        raise UsageError("--revision names one card's proposal, so give one id.")
    terminal = Terminal(board := board_of(args), args, is_brief=len(ids) > 1)
    for task_id in ids:
        try:
            outcome = approve(board, actor(), task_id, args.revision)
        except (Conflict, InvalidInput, UnknownTask) as error:
            if len(ids) == 1:
                raise
            outcome, status = Outcome("approve", task_id, False, error.problem.sentence, error=error), 1
        terminal.report(outcome)
    return status


@for_each_task
def _reject(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.steering import reject

    stored = reject(board, actor(), task_id, args.revision)
    with board.read() as store:
        is_held = stored.verb != "replan" and store.tasks.get(task_id).status == "triage"
    then = "The card is held in triage." if is_held else "The plan goes on as it was."
    return [f"Rejected revision {stored.revision} of {task_id}. {then}"], {"revision": stored.revision}


def _revise(args: argparse.Namespace) -> int:
    from orchestrator.cli.plan_view import from_yaml
    from orchestrator.operations.planning import waiting_outcome
    from orchestrator.operations.steering import restore, write_plan
    from orchestrator.views.card import waiting

    terminal = Terminal(board := board_of(args).with_task(args.id), args)
    if args.file:
        document = from_yaml(text_from("plan", None, args.file) or "", args.file)
        terminal.report(waiting_outcome(write_plan(board, actor(), args.id, document)))
    elif args.revision:
        terminal.report(waiting_outcome(restore(board, actor(), args.id, args.revision)))
    elif args.edit:
        with board.read() as store:
            stored = waiting(store, args.id)
        terminal.edit(stored)
    else:
        return terminal.ask_again(args.id, text_from("feedback", args.feedback, None) or "")
    return 0


def _replan(args: argparse.Namespace) -> int:
    from orchestrator.operations.planning import PlanRequest

    feedback = text_from("feedback", args.feedback, None)
    if feedback is not None:
        check_filled("feedback", feedback)
    request = PlanRequest("replan", args.model, args.author, feedback=feedback or "")
    return Terminal(board_of(args).with_task(args.id), args).plan([args.id], request)


@for_each_task
def _undo(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.steering import Decided, undo

    done = undo(board, actor(), task_id, force=args.force)
    if isinstance(done, Decided):
        return decided_lines(done, "Took back the decision on"), done.json()
    lines = [f"{named(done.card)} is back in triage, and held."]
    lines += [*(f"  cancelled: {named(t)}" for t in done.cancelled), *(f"  kept: {named(t)}" for t in done.kept)]
    return lines, {"cancelled": [task.id for task in done.cancelled], "kept": [task.id for task in done.kept]}


def _history(args: argparse.Namespace) -> None:
    from orchestrator.board.details import originals, plan_json
    from orchestrator.cli.plan_view import as_yaml, proposal

    with board_of(args).read() as store:
        wordings = originals(store, store.tasks.get(args.id))
        plans = [one for one in store.plans.of(args.id) if args.revision in (None, one.revision)]
    if (args.revision or args.yaml) and not plans:
        raise Conflict(f"{args.id} has no such revision.")
    if args.json and args.yaml:
        raise UsageError("Give --json or --yaml, not both.")
    if args.json:
        say_json([plan_json(one) for one in plans])
    elif args.yaml:
        say(as_yaml(plans[-1]).removesuffix("\n"))
    elif args.revision:
        say(proposal(plans[0]))
    else:
        titles = [
            "; ".join([*(t["title"] for t in plan["tasks"]), *plan["questions"]]) for plan in map(plan_json, plans)
        ]
        rows = [
            [str(one.revision), moment(one.created_at), one.verb, one.state, one.author, one.model, listed]
            for one, listed in zip(plans, titles, strict=True)
        ]
        say(table([["#", "WHEN", "VERB", "STATE", "FOR", "BY", "TASKS"], *rows]) if rows else "No plans.")
        for wording in wordings:
            say(f"\nEarlier words\n{indent(str(wording), '  ')}")


def _graph(args: argparse.Namespace) -> None:
    from orchestrator.board.situation import Situation
    from orchestrator.cli.plan_view import DRAWINGS
    from orchestrator.views.graph import graph_of

    with board_of(args).read() as store:
        graph = graph_of(Situation(board_of(args), store), args.id)
    say_result(args, asdict(graph), DRAWINGS[args.format](graph))
