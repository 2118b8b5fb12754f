"""The verbs that show tasks and sum up a board: list, show, context, runs, stats, assignees and diagnostics."""

import argparse
import sys
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Verbs, actor, add_filter_flags, board_of, filter_of, say_result, warn_if_paused
from orchestrator.cli.output import one_line, say, say_card, say_json, say_json_list, say_table, table, tally, warn
from orchestrator.domain.task import Revision

if TYPE_CHECKING:
    from orchestrator.board.outsiders import Reader
    from orchestrator.store.store import Store
    from orchestrator.store.tasks import TaskLine

_SORTS = (
    "priority",
    "priority-desc",
    "created",
    "created-desc",
    "completed-desc",
    "status",
    "assignee",
    "title",
    "updated",
)


def register(verbs: Verbs) -> None:
    listing = verbs.add("list", _list, "list tasks, highest priority and oldest first", aliases=["ls"])
    add_filter_flags(listing)
    listing.add_argument("--archived", action="store_true", help="include archived tasks")
    listing.add_argument("--sort", choices=_SORTS, help="by default, the order in which tasks would start")

    show = verbs.add_for_task("show", _show, "show a task with its plan, comments and history")
    show.add_argument("--original", action="store_true", help="only the words it had before a model rewrote it")
    show.add_argument("--full", action="store_true", help="on a terminal, do not shorten a long body or proposal")

    verbs.add_for_task("context", _context, "print the brief that a task's worker gets")
    verbs.add_for_task("runs", _runs, "list the attempts at a task")

    verbs.add("stats", _stats, "count tasks by status and by assignee")
    verbs.add("assignees", _assignees, "list profiles and other assignees, with their tasks")
    diagnostics = verbs.add("diagnostics", _diagnostics, "find tasks in trouble, and say what to do")
    diagnostics.add_argument(
        "--severity", choices=["warning", "error", "critical"], default="warning", help="this or worse"
    )
    diagnostics.add_argument("--task", metavar="ID")


def _list(args: argparse.Namespace) -> None:
    from orchestrator.board.details import outline, task_json, waiting_labels

    board = board_of(args)
    wanted = replace(filter_of(args), include_archived=args.archived, sort=args.sort or "priority")
    warn_if_paused(board)
    with board.read() as store:
        reader = workers_reader(store)
        if args.json:
            found = store.tasks.each(wanted)
            say_json_list(map(task_json, map(reader.task, found) if reader else found))
            return
        tasks = store.tasks.lines(wanted)
        if reader and (marked := store.authors.marked_among([task.id for task in tasks])):
            titles = {task_id: reader.title(store.tasks.get(task_id)) for task_id in marked}
            tasks = [task._replace(title=titles.get(task.id, task.title)) for task in tasks]
        # Scripts read piped output, so that stays one plain row for each task, in the order asked for.
        entries = outline(store, tasks, nested=not args.sort) if sys.stdout.isatty() else ((t, 0, False) for t in tasks)
        labels = waiting_labels(store, tasks)
        rows = [_row(task, task.status + labels.get(task.id, ""), depth, held) for task, depth, held in entries]
    if rows:
        say_table(rows, status_column=1)
    else:
        say("No tasks.")


def workers_reader(store: "Store") -> "Reader | None":
    """A model reads what a worker's command prints. A person is shown the words as they were typed."""
    from orchestrator.board.outsiders import Reader

    return Reader.for_actor(store, actor()) if actor().is_worker else None


def _row(task: "TaskLine", status: str, depth: int, is_held: bool) -> list[str]:
    # Subtasks are indented with dashes. A table cell loses its leading spaces, and not every terminal can show
    # line-drawing characters.
    title = "- " * depth + task.title + (f" [{task.tenant}]" if task.tenant else "")
    return [task.id, f"{status} (held)" if is_held else status, task.assignee or "-", title]


def _show(args: argparse.Namespace) -> None:
    from orchestrator.board import details
    from orchestrator.board.situation import Situation
    from orchestrator.board.waits import standing, waits_of, why_not_running
    from orchestrator.cli.task_view import task_text, worktree_if_any
    from orchestrator.planning.documents import coverage_now, earlier_editions

    board = board_of(args)
    with board.read() as store:
        detail = details.detail(store, args.id)
        situation = Situation(board, store)
        why = str(why_not_running(situation, detail.task) or "") or None
        waits = list(waits_of(situation, detail.task)) if args.json and why else []
        detail = replace(detail, tree=[replace(step, standing=standing(situation, step.task)) for step in detail.tree])
        worktree = worktree_if_any(board, store, detail.task)
        coverage = coverage_now(store, detail.task)
        originals = detail.originals or [Revision(detail.task.title, detail.task.body, detail.authors.least_trusted)]
        if args.original:
            originals = [*earlier_editions(store, detail.task), *originals]
        if reader := workers_reader(store):
            originals = list(map(reader.original, originals))
        shown: object
        if args.original:
            words = [{"title": wording.title, "body": wording.body} for wording in originals]
            shown = words if args.json else "\n\n".join(map(str, originals))
        elif args.json:
            shown = details.detail_json(detail) | {
                "not_running": why,
                "waits": [wait.json() for wait in waits],
                "worktree": worktree and asdict(worktree),
                "requirements": [one.model_dump() for one in coverage],
            }
            shown = reader.result(shown) if reader else shown
        else:
            # Scripts and agents read every word.
            is_whole = args.full or actor().is_agent or not sys.stdout.isatty()
            shown = task_text(detail, why, worktree, coverage, is_whole=is_whole)
            if reader and (reader.finds_marks(shown) or any(one.role.is_marked for one in detail.comments)):
                from orchestrator.runs.brief import worker_context

                # The text for people is laid out in tables, which would break a fence.
                shown = worker_context(board, store, detail.task.id, actor=actor())
    if args.json:
        say_json(shown)
    else:
        (say if args.original else say_card)(str(shown))


def _context(args: argparse.Namespace) -> None:
    from orchestrator.runs.brief import worker_context

    with board_of(args).read() as store:
        text = worker_context(board_of(args), store, args.id, actor=actor())
    say_result(args, {"task_id": args.id, "worker_context": text}, text)


def _runs(args: argparse.Namespace) -> None:
    from orchestrator.cli.task_view import runs_table

    with board_of(args).read() as store:
        runs = store.runs.of((task := store.tasks.get(args.id)).id)
        if reader := workers_reader(store):
            runs = [replace(run, summary=run.summary and reader.report(task, run.summary)) for run in runs]
    say_result(args, [asdict(run) for run in runs], runs_table(runs) if runs else "No runs.")


def _stats(args: argparse.Namespace) -> None:
    from orchestrator.views.activity import stats

    warn_if_paused(board_of(args))
    with board_of(args).read() as store:
        counts = stats(store)
    rows = [["all", tally(counts["by_status"])], *([name, tally(own)] for name, own in counts["by_assignee"].items())]
    age = counts["oldest_ready_age_seconds"]
    say_result(args, counts, table(rows) + ("" if age is None else f"\nThe oldest ready task was made {age:,} s ago."))


def _assignees(args: argparse.Namespace) -> None:
    from orchestrator.board.team import team
    from orchestrator.views.activity import assignees

    board = board_of(args)
    with board.read() as store:
        found = assignees(store, team(board.home).names())
    rows = [[one["name"], tally(one["counts"]) + ("" if one["on_disk"] else " (no such profile)")] for one in found]
    say_result(args, found, table(rows))


def _diagnostics(args: argparse.Namespace) -> None:
    from orchestrator.board.situation import Situation
    from orchestrator.views.diagnostics import SEVERITIES, diagnose, diagnose_each

    is_paused = warn_if_paused(board := board_of(args))
    with board.read() as store:
        if store.workers.all() and not (board.backend.spans_hosts or board.backend.is_taken(board.home.daemon_lock)):
            warn("triago: no dispatcher is running, so nothing applies the running tasks' time limits.")
        situation = Situation(board, store)
        found = diagnose_each(situation, [store.tasks.get(args.task)]) if args.task else diagnose(situation)
    found = [one for one in found if SEVERITIES.index(one.severity) >= SEVERITIES.index(args.severity)]
    if args.json:
        say_json_list(
            {"task_id": one.task_id, "kind": one.code, "severity": one.severity, "message": one.sentence}
            | {"remedies": list(map(str, one.remedies)), "title": one.title}
            for one in found
        )
        return
    for one in found:
        say_card(f"{one.severity}  {one.code}  {one_line(one.title)} ({one.task_id})\n  {one_line(one.sentence)}")
        say("".join(f"  -> {remedy}\n" for remedy in one.remedies))
    if not found:
        say("No task needs attention, but automation is paused." if is_paused else "No task is in trouble.")
