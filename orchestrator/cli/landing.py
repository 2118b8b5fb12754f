"""The verbs for what the work has come to: status, diff, merge, pr and request-changes."""

import argparse
import os
import shutil
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any

from orchestrator.cli.arguments import (
    Printout,
    Verbs,
    actor,
    board_of,
    duration,
    for_each_task,
    interruptible,
    say_result,
    text_from,
    warn_if_paused,
    warn_of,
)
from orchestrator.cli.output import (
    ProgressLine,
    counted,
    cut,
    moment,
    money,
    named,
    one_line,
    say,
    say_card,
    say_json,
    table,
    warn,
)
from orchestrator.domain.problem import UsageError

if TYPE_CHECKING:
    from orchestrator.board.board import Board
    from orchestrator.landing.diff import BranchDiff, FileChange
    from orchestrator.operations.landing import Merged
    from orchestrator.views.report import Line

_PARTS = {"needs_you": "Needs you", "ready_to_merge": "Ready to merge", "running": "Running", "finished": "Finished"}
# A terminal of 24 rows, less the command and the next prompt.
_ROWS = 22
_NARROWEST_TEXT = 30


def register_results(verbs: Verbs) -> None:
    status = verbs.add("status", _status, "report what needs you, what runs, what finished and its cost")
    status.add_argument("--since", metavar="TIME", type=_moment, help="12h, 3d, or a date such as 2026-03-01 (24h)")
    status.add_argument("--all-boards", action="store_true", help="cover every board")
    status.add_argument("--full", action="store_true", help="every line, whole, and not only one screen")
    diff = verbs.add_for_task("diff", _diff, "show what a task or a whole plan changed in its repository")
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
    from orchestrator.views.report import report_on

    if args.all_boards and args.board:
        raise UsageError("Give --board or --all-boards, not both.")
    board = board_of(args)
    boards = all_boards(board.home) if args.all_boards else [board]
    report = report_on(board.home, boards, args.since)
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
    held = f" ({report.held:,} on hold)" if report.held else ""
    ending = [f"{counted(report.waiting, 'task')} waiting{held}: triago list"]
    ending += [f"Since {moment(report.since)}: {_spent(report.cost)}"]
    parts = {heading: getattr(report, name) for name, heading in _PARTS.items() if getattr(report, name)}
    rows = {
        heading: [_rows(line, is_whole=args.full, is_summary=part is report.finished) for line in part]
        for heading, part in parts.items()
    }
    shown = rows if args.full else _fitted(rows, _ROWS - len(lines) - len(ending) - len(parts))
    for heading, part in shown.items():
        more = f", {len(part)} shown. For all: --full" if len(part) < len(rows[heading]) else ""
        hint = ". To read one first: triago diff ID" if heading == _PARTS["ready_to_merge"] else ""
        lines += [f"{heading} ({len(rows[heading]):,}{more}){hint}", *(row for line in part for row in line)]
    say_card("\n".join([*lines, *ending]))


def _fitted(parts: dict[str, list[list[str]]], room: int) -> dict[str, list[list[str]]]:
    """Each part keeps its first two lines. The rest of the room goes to the parts in their order."""
    kept = {heading: part[:2] for heading, part in parts.items()}
    room -= sum(len(line) for part in kept.values() for line in part)
    for heading, part in parts.items():
        for line in part[2:]:
            if len(line) > room:
                break
            kept[heading].append(line)
            room -= len(line)
    return kept


def _rows(line: "Line", *, is_whole: bool, is_summary: bool) -> list[str]:
    """A title or a finished task's summary may be cut. A reason never is, nor a proof, which may name a lost test."""
    text = one_line(f"{line.title} ({line.detail})" if line.detail else line.title)
    proof = [line.proof.line] if line.proof else []
    if is_whole:
        return [f"  {text}", *(f"    {row}" for row in [line.command, *proof])]
    columns = shutil.get_terminal_size().columns
    room = max(_NARROWEST_TEXT, columns - len(line.command) - 4)
    below = proof
    if len(text) > room and (line.gaps or not is_summary):
        text, below = one_line(line.title), [one_line(line.detail), *proof]
    width = max(_NARROWEST_TEXT, columns - 4)
    wrapped = (textwrap.wrap(one, width, break_long_words=False, break_on_hyphens=False) for one in below)
    return [f"  {cut(text, room):{room}}  {line.command}", *(f"    {row}" for rows in wrapped for row in rows)]


def _spent(cost: dict[str, Any]) -> str:
    from orchestrator.board.bounds import AgentSpending

    own = "Triago itself made no model call"
    if cost["calls"]:
        own = (
            f"{counted(cost['calls'], 'model call')} by Triago, cost {money(cost['cost_usd'], cost['unpriced_calls'])}"
        )
    agents = AgentSpending(**cost["agents"])
    return (
        own + (f". Agents: {agents}" if agents.runs else "") + (": triago cost" if agents.runs or cost["calls"] else "")
    )


def _diff(args: argparse.Namespace) -> None:
    from orchestrator.cli.inspection import workers_reader
    from orchestrator.landing.diff import diff_of
    from orchestrator.planning.documents import gap_notes

    with (board := board_of(args)).read() as store:
        if reader := workers_reader(store):
            reader.check_may_diff(args.id)
        if args.json:
            from orchestrator.views.report import diff_json

            result = diff_json(board, args.id, stat=args.stat, most=None)
            say_json(reader.result(result) if reader else result)
            return
        task = store.tasks.get(args.id)
        diff = diff_of(board, store, task, with_patch=not args.stat)
        diff.notes[:0] = map(str, gap_notes(store, task))
        titles = {one.task_id: one.title for one in diff.branches}
        if reader:
            titles = {one: reader.title(store.tasks.get(one)) for one in titles}
            diff.notes[:] = map(reader.sentence, diff.notes)
    for branch in diff.branches:
        if branch.task_id != task.id or len(diff.branches) > 1:
            say(f"# {one_line(titles[branch.task_id])} ({branch.task_id}), on {branch.branch}")
        if args.stat:
            say(_stat(branch))
        elif sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
            say(os.fsencode(branch.patch).decode(errors="replace").removesuffix("\n"))
        else:
            # A program such as `git apply` needs every byte as it is.
            sys.stdout.buffer.write(os.fsencode(branch.patch))
            sys.stdout.flush()
    for note in diff.notes:
        warn(note)


def _stat(branch: "BranchDiff") -> str:
    def row(change: "FileChange") -> list[str]:
        counts = ["binary", ""] if change.added is None else [f"+{change.added}", f"-{change.removed}"]
        return [*counts, f"{change.old_path} -> {change.path}" if change.old_path else change.path]

    added, removed = (sum(getattr(one, name) or 0 for one in branch.files) for name in ("added", "removed"))
    return f"{table(list(map(row, branch.files)))}\n{counted(len(branch.files), 'file')}, +{added:,} -{removed:,}"


def register(verbs: Verbs) -> None:
    merge = verbs.add("merge", _merge, "merge finished work into its base, if the result passes the check")
    merge.add_argument("ids", metavar="ID", nargs="*", help="several are merged in order, each on top of the last")
    merge.add_argument("--all", action="store_true", help="every finished result that is not merged")
    merge.add_argument("--squash", action="store_true", help="make one commit of it")
    merge.add_argument("--resolve", action="store_true", help="hand a conflict or a failed check to an agent")
    merge.add_argument("--skip-check", action="store_true", help="merge without running the check")
    merge.add_argument(
        "--commit", action="append", help="refuse if the branch has moved from this one (one for each ID)"
    )
    pull = verbs.add_for_task("pr", _pull_request, "push finished work, and open or update its pull request")
    pull.add_argument("--commit", help="refuse if the branch has moved from this one")
    pull.add_argument("--draft", action="store_true", help="open it as a draft")
    pull.add_argument("--reopen", action="store_true", help="open it again, if it was closed")
    pull.add_argument("--squash", action="store_true", help="push one commit in place of the branch's history")
    pull.add_argument(
        "--allow-secret", action="append", default=[], metavar="IDS", help="push despite these findings, with commas"
    )
    changes = verbs.add_for_task("request-changes", _request_changes, "send finished work back, with what to change")
    changes.add_argument("text", nargs="+", help="- reads standard input")


def _merge(args: argparse.Namespace) -> int:
    from orchestrator.operations.landing import merge

    if args.all == bool(args.ids):
        raise UsageError("Give ids, or --all.")
    if args.commit and len(args.commit) != len(set(args.ids)):
        raise UsageError("Give one --commit for each id, in the same order.")
    commits = dict(zip(dict.fromkeys(args.ids), args.commit, strict=True)) if args.commit else None
    flags = {"squash": args.squash, "resolve": args.resolve, "skip_check": args.skip_check}
    if len(args.ids) != 1:
        return _merge_each(args, flags | {"commits": commits})
    board = board_of(args)
    with interruptible(), ProgressLine() as line:
        merged = merge(
            board, actor(), args.ids[0], **flags, commit=args.commit and args.commit[0], progress=line.update
        )
    say_result(args, asdict(merged), _merged_text(merged))
    return 0


def _merge_each(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    from orchestrator.operations.merge_queue import merge_each

    board, ids, is_interrupted = board_of(args), dict[str, list[str]](), False
    with interruptible(), ProgressLine() as line:
        for one in merge_each(board, actor(), args.ids or None, **flags, progress=line.update):
            ids.setdefault(one.outcome, []).append(one.task_id)
            is_interrupted |= one.outcome == "not_tried" or bool(one.merged and one.merged.is_interrupted)
            with line.finishing_one():
                if args.json:
                    say_json(one.json(), one_line=True)
                elif one.merged:
                    say(_merged_text(one.merged))
                elif one.outcome == "set_aside":
                    warn(f"triago: {one.problem}")
    if not args.json:
        count = len(ids.get("merged", [])) + len(ids.get("already_merged", []))
        names = {"handed_over": "Sent back", "set_aside": "Set aside", "not_tried": "Not tried"}
        rest = [f"{name}: {' '.join(ids[outcome])}" for outcome, name in names.items() if outcome in ids]
        say("\n".join([f"{count} of {sum(map(len, ids.values()))} merged.", *rest]) if ids else "Nothing to merge.")
    if is_interrupted:
        raise KeyboardInterrupt
    return int("set_aside" in ids)


def _merged_text(merged: "Merged") -> str:
    from orchestrator.planning.documents import gap_count

    task_id = merged.task_id
    if merged.handed_over:
        again = f"It has gone back to its agent. When it is done again: triago merge {task_id}"
        return f"{task_id} is not merged: {merged.handed_over}\n{again}"
    head = f"Merged {task_id} into {merged.base} at {merged.commit[:12]}" if merged.commit else ""
    lines = [head or f"{task_id} was merged into {merged.base} already", *(f"  {one}" for one in merged.checks)]
    lines += [f"  {note}" for note in [merged.proof and merged.proof.line, *merged.notes] if note]
    if (count := len(merged.freed_branches)) or merged.freed_folders:
        lines.append(
            f"  freed {counted(len(merged.freed_folders), 'worktree')} and {count} branch{'es' * (count != 1)}"
        )
    lines += [f"  kept {folder}: {reason}" for folder, reason in merged.kept.items()]
    if merged.gaps:
        lines += [f"{gap_count(merged.gaps)}:", *(f"  {gap}" for gap in merged.gaps)]
    return "\n".join(lines)


def _pull_request(args: argparse.Namespace) -> None:
    from orchestrator.operations.publishing import open_pull_request

    board = board_of(args)
    with interruptible(), ProgressLine() as line:
        allowed = [one.strip() for ids in args.allow_secret for one in ids.split(",")]
        flags = {"squash": args.squash, "draft": args.draft, "reopen": args.reopen, "commit": args.commit}
        pull = open_pull_request(board, actor(), args.id, **flags, allow_secrets=allowed, progress=line.update)
    lines = [f"Took in {counted(pull.taken_in, 'commit')} that others had pushed"] if pull.taken_in else []
    if pull.handed_over:
        lines += [f"{args.id} is not pushed: {pull.handed_over}"]
        lines += [f"It has gone back to its agent. When it is done again: triago pr {args.id}"]
    else:
        lines += [pull.left_to_do or f"{'Opened' if pull.is_new else 'Updated'} {pull.url}"]
    say_result(args, asdict(pull), "\n".join(lines))


@for_each_task
def _request_changes(args: argparse.Namespace, board: "Board", task_id: str) -> Printout:
    from orchestrator.operations.landing import request_changes

    sent = request_changes(board, actor(), task_id, text_from("request", " ".join(args.text), None) or "")
    warn_of([f"Nothing will run {one.id} until you assign it." for one in sent if not one.assignee])
    warn_if_paused(board)
    lines = [f"Sent back: {named(one)}, for {one.assignee or 'nobody'}" for one in sent]
    return lines, {"sent_back": [one.id for one in sent]}
