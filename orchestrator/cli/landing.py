"""The verbs for finished work: merge, pr and request-changes."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import (
    Printout,
    Verbs,
    actor,
    board_of,
    change_each,
    interruptible,
    text_from,
    warn_if_paused,
    warn_of,
)
from orchestrator.cli.output import ProgressLine, counted, say, say_json

if TYPE_CHECKING:
    from orchestrator.board.board import Board


def register(verbs: Verbs) -> None:
    merge = verbs.add("merge", _merge, "merge finished work into its base, if the result passes the check")
    merge.add_argument("id", metavar="ID")
    merge.add_argument("--squash", action="store_true", help="make one commit of it")
    merge.add_argument("--resolve", action="store_true", help="hand a conflict or a failed check to an agent")
    merge.add_argument("--skip-check", action="store_true", help="merge without running the check")
    pull = verbs.add("pr", _pull_request, "push finished work, and open a pull request through gh")
    pull.add_argument("id", metavar="ID")
    pull.add_argument("--squash", action="store_true", help="push one commit in place of the branch's history")
    pull.add_argument(
        "--allow-secret", action="append", default=[], metavar="IDS", help="push despite these findings, with commas"
    )
    changes = verbs.add("request-changes", _request_changes, "send finished work back, with what to change")
    changes.add_argument("id", metavar="ID")
    changes.add_argument("text", nargs="+", help="- reads standard input")


def _merge(args: argparse.Namespace) -> None:
    from orchestrator.operations.landing import merge
    from orchestrator.views.coverage import gap_count

    board = board_of(args)
    with interruptible(), ProgressLine() as line:
        flags = {"squash": args.squash, "resolve": args.resolve, "skip_check": args.skip_check}
        merged = merge(board, actor(), args.id, **flags, progress=line.update)
    if args.json:
        say_json(asdict(merged))
    elif merged.handed_over:
        say(f"{args.id} is not merged: {merged.handed_over}")
        say(f"It has gone back to its agent. When it is done again: triago merge {args.id}")
    else:
        head = f"Merged {args.id} into {merged.base} at {merged.commit[:12]}" if merged.commit else ""
        lines = [head or f"{args.id} was merged into {merged.base} already", *(f"  {one}" for one in merged.checks)]
        lines += [f"  {note}" for note in merged.notes]
        if (count := len(merged.freed_branches)) or merged.freed_folders:
            lines.append(
                f"  freed {counted(len(merged.freed_folders), 'worktree')} and {count} branch{'es' * (count != 1)}"
            )
        say("\n".join([*lines, *(f"  kept {folder}: {reason}" for folder, reason in merged.kept.items())]))
        if merged.gaps:
            say("\n".join([f"{gap_count(merged.gaps)}:", *(f"  {gap}" for gap in merged.gaps)]))


def _pull_request(args: argparse.Namespace) -> None:
    from orchestrator.operations.landing import open_pull_request

    board = board_of(args)
    with interruptible(), ProgressLine() as line:
        allowed = [one.strip() for ids in args.allow_secret for one in ids.split(",")]
        pull = open_pull_request(
            board, actor(), args.id, squash=args.squash, allow_secrets=allowed, progress=line.update
        )
    if args.json:
        say_json(asdict(pull))
    else:
        say(f"{'Opened' if pull.is_new else 'Updated'} {pull.url}")


def _request_changes(args: argparse.Namespace) -> int:
    from orchestrator.cli.plan_view import named
    from orchestrator.operations.landing import request_changes

    words = text_from("request", " ".join(args.text), None) or ""

    def change(board: "Board", task_id: str) -> Printout:
        sent = request_changes(board, actor(), task_id, words)
        warn_of([f"Nothing will run {one.id} until you assign it." for one in sent if not one.assignee])
        warn_if_paused(board)
        lines = [f"Sent back: {named(one)}, for {one.assignee or 'nobody'}" for one in sent]
        return lines, {"sent_back": [one.id for one in sent]}

    return change_each(args, [args.id], change)
