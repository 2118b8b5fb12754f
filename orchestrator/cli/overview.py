"""The verbs that sum up a board: stats, assignees and diagnostics."""

import argparse
from dataclasses import asdict

from orchestrator.cli.arguments import Verbs, board_of
from orchestrator.cli.output import one_line, say, say_json, table, tally


def register(verbs: Verbs) -> None:
    verbs.add("stats", _stats, "count tasks by status and by assignee")
    verbs.add("assignees", _assignees, "list profiles and other assignees, with their tasks")
    diagnostics = verbs.add("diagnostics", _diagnostics, "find tasks in trouble, and say what to do")
    diagnostics.add_argument(
        "--severity", choices=["warning", "error", "critical"], default="warning", help="this or worse"
    )
    diagnostics.add_argument("--task", metavar="ID")


def _stats(args: argparse.Namespace) -> None:
    from orchestrator.board.statistics import stats

    with board_of(args).read() as store:
        counts = stats(store)
    if args.json:
        say_json(counts)
        return
    say(
        table(
            [["all", tally(counts["by_status"])], *([name, tally(own)] for name, own in counts["by_assignee"].items())]
        )
    )
    if (age := counts["oldest_ready_age_seconds"]) is not None:
        say(f"The oldest ready task was made {age:,} s ago.")


def _assignees(args: argparse.Namespace) -> None:
    from orchestrator.board.statistics import assignees
    from orchestrator.board.team import team

    board = board_of(args)
    with board.read() as store:
        found = assignees(store, team(board.home).names())
    if args.json:
        say_json(found)
    else:
        say(
            table(
                [
                    [one["name"], tally(one["counts"]) + ("" if one["on_disk"] else " (no such profile)")]
                    for one in found
                ]
            )
        )


def _diagnostics(args: argparse.Namespace) -> None:
    from orchestrator.board.diagnostics import SEVERITIES, diagnose

    with board_of(args).read() as store:
        wanted = SEVERITIES[SEVERITIES.index(args.severity) :]
        found = [
            (one, store.tasks.get(one.task_id).title) for one in diagnose(store, args.task) if one.severity in wanted
        ]
    if args.json:
        say_json([asdict(one) | {"remedies": list(map(str, one.remedies)), "title": title} for one, title in found])
        return
    for one, title in found:
        say(f"{one.severity}  {one.kind}  {one_line(title)} ({one.task_id})\n  {one_line(one.message)}")
        say("".join(f"  -> {remedy}\n" for remedy in one.remedies))
    if not found:
        say("Nothing needs attention.")
