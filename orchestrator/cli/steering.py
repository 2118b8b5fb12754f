"""approve, reject, revise, replan, undo, history and graph."""

import argparse
from typing import TYPE_CHECKING, Any, cast

from orchestrator.cli.arguments import Verbs, actor, add_model_flag, at_least, board_of, text_from
from orchestrator.cli.bulk import Told, change_each
from orchestrator.cli.output import moment, say, say_json, table
from orchestrator.errors import Conflict, UsageError
from orchestrator.limits import check_filled

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.domain import StoredPlan
    from orchestrator.store.store import Store
    from orchestrator.triage.outcome import Verb


def register(verbs: Verbs) -> None:
    approve = verbs.add("approve", _approve, "commit a card's proposal exactly as it stands, with no model call")
    reject = verbs.add("reject", _reject, "drop a card's proposal, and hold the card")
    revise = verbs.add(
        "revise", _revise, "change a proposal: by asking the model again, in your editor, or from a file"
    )
    replan = verbs.add("replan", _replan, "propose a change to the unfinished part of a root's plan")
    undo = verbs.add("undo", _undo, "take back a specify or a decompose, and hold the card in triage")
    history = verbs.add("history", _history, "list a card's plans, and the text that each replaced")
    graph = verbs.add("graph", _graph, "draw a plan, with live status and the critical path")
    for parser in (approve, reject, revise, replan, undo, history, graph):
        parser.add_argument("id", metavar="ID")
    for parser in (approve, reject):
        parser.add_argument(
            "--revision", metavar="N", type=at_least(1), help="refuse unless the proposal is still this one"
        )
    how = revise.add_mutually_exclusive_group(required=True)
    how.add_argument("feedback", nargs="?", help="what to change; - reads standard input")
    how.add_argument("--edit", action="store_true", help="open it in $VISUAL or $EDITOR")
    how.add_argument("--file", metavar="PATH", help="your own plan, as YAML or JSON; - reads standard input")
    replan.add_argument("feedback", nargs="?", help="what you want changed")
    for parser in (revise, replan):
        parser.add_argument("--author", metavar="NAME")
        add_model_flag(parser)
    undo.add_argument("--force", action="store_true", help="although work has started")
    history.add_argument("--revision", metavar="N", type=at_least(1), help="print this one in full")
    history.add_argument(
        "--yaml", action="store_true", help="print it, or the last, in the form that `revise --file` reads"
    )
    graph.add_argument("--format", choices=["text", "mermaid", "dot"], default="text")


def _approve(args: argparse.Namespace) -> None:
    approve_and_report(board_of(args).having(args.id), args.id, args.revision, args)


def approve_and_report(board: "Board", task_id: str, revision: int | None, args: argparse.Namespace) -> None:
    from orchestrator import config
    from orchestrator.cli.triage_run import report
    from orchestrator.triage.proposals import approve

    settings = config.load(board.home).kanban
    with board.write() as store:
        outcome = approve(board.home, store, settings, task_id, actor(), revision)
    report(board, outcome, args)


def _reject(args: argparse.Namespace) -> int:
    from orchestrator.triage.proposals import reject

    def change(store: "Store", task_id: str) -> Told:
        stored = reject(store, task_id, actor(), args.revision)
        then = "The plan goes on as it was." if stored.verb == "replan" else "The card is held in triage."
        return [f"Rejected revision {stored.revision} of {task_id}. {then}"], {"revision": stored.revision}

    return change_each(args, [args.id], change)


def _revise(args: argparse.Namespace) -> int:
    from orchestrator.triage.proposals import waiting

    actor().check_is_person("revise a plan")
    board = board_of(args).having(args.id)
    if args.file:
        from orchestrator.cli.plan_file import parsed

        document = parsed(text_from("plan", None, args.file) or "", args.file)
        return _report_own(board, _store_own(board, args.id, document, None), args)
    with board.read() as store:
        stored = waiting(store, args.id)
    return edit_proposal(board, stored, args) if args.edit else ask_again(board, stored, args.feedback, args)


def ask_again(
    board: "Board",
    stored: "StoredPlan",
    feedback: str,
    args: argparse.Namespace,
    shown: "list[StoredPlan] | None" = None,
) -> int:
    from orchestrator.cli.triage_run import run_planner

    text = text_from("feedback", feedback, None) or ""
    check_filled("feedback", text)
    return run_planner(
        board, cast("Verb", stored.verb), [stored.task_id], args, preview=True, feedback=text, shown=shown
    )


def edit_proposal(
    board: "Board", stored: "StoredPlan", args: argparse.Namespace, shown: "list[StoredPlan] | None" = None
) -> int:
    from orchestrator.cli.plan_file import edited

    own = edited(stored, lambda document: _store_own(board, stored.task_id, document, stored.revision))
    return _report_own(board, own or stored, args, shown=shown)


def _store_own(board: "Board", task_id: str, document: Any, revision: int | None) -> "StoredPlan":
    from orchestrator import config
    from orchestrator.triage.proposals import propose_own

    settings = config.load(board.home).kanban
    with board.write() as store:
        return propose_own(board.home, store, settings, task_id, document, actor(), revision)


def _report_own(
    board: "Board", stored: "StoredPlan", args: argparse.Namespace, shown: "list[StoredPlan] | None" = None
) -> int:
    from orchestrator.cli.triage_run import report
    from orchestrator.triage.outcome import waiting_outcome

    report(board, waiting_outcome(stored), args, shown=shown)
    return 0


def _replan(args: argparse.Namespace) -> int:
    from orchestrator.cli.triage_run import run_planner

    feedback = text_from("feedback", args.feedback, None)
    if feedback is not None:
        check_filled("feedback", feedback)
    return run_planner(board_of(args).having(args.id), "replan", [args.id], args, feedback=feedback or "")


def _undo(args: argparse.Namespace) -> int:
    from orchestrator.cli.plan_view import named
    from orchestrator.dispatch.stopping import undo_and_stop

    def change(store: "Store", task_id: str) -> Told:
        done = undo_and_stop(board_of(args), store, task_id, actor(), force=args.force)
        lines = [f"{named(done.card)} is back in triage, and held."]
        lines += [*(f"  cancelled: {named(t)}" for t in done.cancelled), *(f"  kept: {named(t)}" for t in done.kept)]
        return lines, {"cancelled": [task.id for task in done.cancelled], "kept": [task.id for task in done.kept]}

    return change_each(args, [args.id], change)


def _history(args: argparse.Namespace) -> None:
    from textwrap import indent

    from orchestrator.board.shapes import plan_json
    from orchestrator.board.views import originals
    from orchestrator.cli.proposal_view import proposal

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
        from orchestrator.cli.plan_file import as_yaml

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
    from dataclasses import asdict

    from orchestrator.board.graph import graph_of
    from orchestrator.cli.drawing import DRAWINGS

    with board_of(args).read() as store:
        graph = graph_of(store, args.id)
    if args.json:
        say_json(asdict(graph))
    else:
        say(DRAWINGS[args.format](graph))
