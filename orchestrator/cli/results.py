"""The verbs that show what the work has come to: status and diff."""

import argparse
import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import Verbs, board_of, duration
from orchestrator.cli.output import counted, moment, one_line, say, say_card, say_json, table, warn
from orchestrator.errors import UsageError

if TYPE_CHECKING:
    from orchestrator.views.report import Line
    from orchestrator.workspaces.results import BranchDiff, FileChange

# Each part's heading, and how many of its lines fit on one screen with the others.
_PARTS = {
    "needs_you": ("Needs you", 4),
    "ready_to_merge": ("Ready to merge", 3),
    "running": ("Running", 3),
    "finished": ("Finished", 3),
}
_NARROWEST_TEXT = 30


def register(verbs: Verbs) -> None:
    status = verbs.add("status", _status, "report what needs you, what runs, what finished and its cost")
    status.add_argument("--since", metavar="TIME", type=_moment, help="12h, 3d, or a date such as 2026-03-01 (24h)")
    status.add_argument("--all-boards", action="store_true")
    status.add_argument("--full", action="store_true", help="every line, whole, and not only one screen")
    diff = verbs.add("diff", _diff, "show what a task or a whole plan changed in its repository")
    diff.add_argument("id", metavar="ID")
    diff.add_argument("--stat", action="store_true", help="only the files, with their counts of lines")


def _moment(text: str) -> int:
    with suppress(argparse.ArgumentTypeError):
        return max(0, int(time.time()) - duration(text))
    try:
        return int(datetime.fromisoformat(text.strip()).timestamp())
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"'{text}' is neither a duration such as 12h, nor a date such as 2026-03-01"
        ) from None


def _status(args: argparse.Namespace) -> None:
    from orchestrator.board.board import all_boards
    from orchestrator.views.report import DEFAULT_SECONDS, report_on

    if args.all_boards and args.board:
        raise UsageError("Give --board or --all-boards, not both.")
    board, since = board_of(args), int(time.time()) - DEFAULT_SECONDS if args.since is None else args.since
    boards = all_boards(board.home) if args.all_boards else [board]
    report = report_on(board.home, boards, since)
    if args.json:
        say_json(asdict(report))
        return
    lines = [f"{notice[0].upper()}{one_line(notice[1:])}" for notice in report.notices]
    if not any(one.exists() for one in boards):
        say(
            "\n".join([*lines, 'No tasks yet. Start with: triago plan "your idea"', "`triago --help` lists the verbs."])
        )
        return
    if not report.needs_you:
        lines.append("Nothing needs you.")
    for name, (heading, most) in _PARTS.items():
        if part := getattr(report, name):
            shown = part if args.full else part[:most]
            more = f", {len(shown)} shown. For all: --full" if len(shown) < len(part) else ""
            lines += [f"{heading} ({len(part):,}{more})", *(_line(one, is_whole=args.full) for one in shown)]
    lines.append(f"{counted(report.waiting, 'task')} waiting: triago list")
    lines.append(f"Since {moment(report.since)}, {_spent(report.cost)}: triago cost")
    say_card("\n".join(lines))


def _line(line: "Line", *, is_whole: bool) -> str:
    text = one_line(f"{line.title} ({line.detail})" if line.detail else line.title)
    room = max(_NARROWEST_TEXT, shutil.get_terminal_size().columns - len(line.command) - 4)
    if is_whole:
        return f"  {text}\n    {line.command}"
    return f"  {text if len(text) <= room else text[: room - 3] + '...':{room}}  {line.command}"


def _spent(cost: dict[str, Any]) -> str:
    """Agent programs pay for their own calls, which Triago does not see."""
    if not cost["calls"]:
        return "Triago itself made no model call"
    amount = "an unknown amount" if cost["cost_usd"] is None else f"${cost['cost_usd']:,.4f}"
    rest = f" + {cost['unpriced_calls']:,} unknown" if cost["cost_usd"] and cost["unpriced_calls"] else ""
    return f"Triago's own {counted(cost['calls'], 'model call')} cost {amount}{rest}"


def _diff(args: argparse.Namespace) -> None:
    from orchestrator.workspaces.results import diff_of

    board = board_of(args)
    if args.json:
        from orchestrator.views.report import diff_json

        say_json(diff_json(board, args.id, stat=args.stat, most=None))
        return
    with board.read() as store:
        task = store.tasks.get(args.id)
        diff = diff_of(board, store, task, with_patch=not args.stat)
    for branch in diff.branches:
        if branch.task_id != task.id:
            say(f"# {one_line(branch.title)} ({branch.task_id}), on {branch.branch}")
        if args.stat:
            say(_stat(branch))
        elif sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
            say(os.fsencode(branch.patch).decode(errors="replace").removesuffix("\n"))
        else:
            # A program such as `git apply` needs every byte as it is.
            sys.stdout.buffer.write(os.fsencode(branch.patch))
            sys.stdout.flush()
    for task_id, files in diff.uncommitted.items():
        warn(f"triago: not shown, because {task_id} has not committed them yet: {files}")
    if not diff.branches:
        warn(f"triago: {task.id} has committed no change.")
    elif not task.finished:
        warn(f"triago: {task.id} is not done yet.")
    elif [branch.task_id for branch in diff.branches] == [task.id]:
        warn(f"To merge it: {shlex.join(['git', '-C', diff.repository, 'merge', diff.branches[0].branch])}")


def _stat(branch: "BranchDiff") -> str:
    def row(change: "FileChange") -> list[str]:
        counts = ["binary", ""] if change.added is None else [f"+{change.added}", f"-{change.removed}"]
        return [*counts, f"{change.old_path} -> {change.path}" if change.old_path else change.path]

    added, removed = (sum(getattr(one, name) or 0 for one in branch.files) for name in ("added", "removed"))
    return f"{table(list(map(row, branch.files)))}\n{counted(len(branch.files), 'file')}, +{added:,} -{removed:,}"
